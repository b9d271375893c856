"""Tests that the table of rules is complete, and that the reference page matches it."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hostwait import rules
from hostwait.rules.page import page
from hostwait.simulator.ops.operators import rules_for

ROOT = Path(__file__).parents[2]
# Entry points of other back ends. A call on the simulator never reaches them.
OTHER_BACK_ENDS = (
    "mps",
    "miopen",
    "triton",
    "overrideable",
    "_nested_",
    "_cudnn_rnn",
    "_cudnn_init",
)


@pytest.fixture(scope="module")
def operators():
    """Every ATen overload that has its own kernel.

    The rest are composite: PyTorch splits them into these before the simulator sees them.
    """
    found = []
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, full_name = qualified.partition("::")
        name, _, overload = full_name.partition(".")
        if namespace == "aten" and not torch._C._dispatch_has_kernel_for_dispatch_key(
            qualified, "CompositeImplicitAutograd"
        ):
            found.append(getattr(getattr(torch.ops.aten, name), overload or "default"))
    return found


@pytest.mark.parametrize(
    "is_suspect",
    [
        pytest.param(lambda op: torch.Tag.data_dependent_output in op.tags, id="value"),
        pytest.param(lambda op: torch.Tag.dynamic_output_shape in op.tags, id="shape"),
        pytest.param(lambda op: torch.Tag.nondeterministic_seeded in op.tags, id="sampling"),
        pytest.param(lambda op: "linalg" in op.__name__, id="linalg"),
    ],
)
def test_no_suspect_operator_is_left_out(operators, is_suspect):
    suspects = [op for op in operators if is_suspect(op)]
    left_out = [op.__name__ for op in suspects if rules_for(op) in ((), (rules.UNKNOWN,))]
    assert len(suspects) >= 3
    assert [name for name in left_out if not any(part in name for part in OTHER_BACK_ENDS)] == []


def test_rules_name_real_operators(operators):
    names = {name for op in operators for name in (op.__name__, op.overloadpacket.__name__)}
    not_in_every_version = {
        "cholesky",
        "linalg__powsum",
        "_flash_attention_forward_no_dropout_inplace",
    }
    in_force = [
        rule
        for rule in rules.OPERATOR_RULES
        if rule.applies_to(rules.version_of(torch.__version__))
    ]
    of_aten = {op for rule in in_force for op in rule.ops if "::" not in op}
    assert of_aten - names <= not_in_every_version


def test_conditions_accept_the_arguments_of_every_overload(operators):
    for op in operators:
        arguments = {}
        for argument in op._schema.arguments:
            is_tensor = "Tensor" in str(argument.type)
            arguments[argument.name] = torch.ones(2, 2) if is_tensor else 0
        for rule in rules_for(op):
            assert rule.when is None or rule.when(arguments) in (True, False), op


def test_a_suspect_without_a_rule_is_unknown():
    @torch.library.custom_op("conformance::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    assert rules_for(torch.ops.conformance.double.default) == (rules.UNKNOWN,)
    assert rules_for(torch.ops.aten.miopen_rnn.default) == (rules.UNKNOWN,)
    assert rules_for(torch.ops.aten.add.Tensor) == ()


def test_every_wait_has_a_reason_of_its_own_a_remedy_and_evidence():
    waiting = [rule for rule in rules.ALL_RULES if rule.kind is not None]
    assert [r.ops for r in waiting if not (r.why.endswith(".") and r.instead.endswith("."))] == []
    assert [rule.ops for rule in rules.ALL_RULES if not rule.evidence] == []
    assert len({rule.why for rule in waiting}) == len(waiting)


def test_the_reference_page_is_current():
    stored = (ROOT / "docs" / "which-calls-wait.md").read_text(encoding="utf-8")
    assert stored == page(), "Run: python -m hostwait.rules > docs/which-calls-wait.md"


def test_the_generator_and_the_simulator_need_only_torch():
    program = """
import runpy, sys

others = "click ijson IPython nbformat nbgrader numpy openpyxl psutil rich sklearn"
sys.modules.update(dict.fromkeys(others.split()))  # Importing a module that is None fails.
import torch
sys.path.insert(0, "course")
from hostwait import simulator
from hostwait.trace.trace import Trace
with simulator.recording(trace := Trace()):
    torch.ones(2, device="cuda").sum().item()
assert len(trace.waits) == 1
runpy.run_module("hostwait.rules", run_name="__main__")
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True
    )
    assert result.stdout == page(), result.stderr
