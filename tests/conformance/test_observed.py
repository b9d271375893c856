"""Tests that an observed wait is explained by the same rule that the simulator would apply."""

import pytest

from hostwait import rules
from hostwait.rules import composite, general
from hostwait.trace.records import WaitKind

READ = ["aten::item", "aten::_local_scalar_dense"]
COPY = ["aten::to", "aten::_to_copy", "aten::copy_"]


def test_every_operator_that_waits_is_explained_by_a_rule_of_its_own():
    for rule in rules.OPERATOR_RULES:
        uploads = rule.kind is WaitKind.BLOCKING_COPY_TO_DEVICE
        inner, copy = (COPY, "HtoD") if uploads else (READ, "DtoH")
        if rule.kind is WaitKind.EXPLICIT:
            inner, copy = [], ""
        for op in rule.ops if rule.kind is not None else ():
            name = op.split(".")[0]
            found = rules.explain([f"aten::{name}", *inner], copy)
            assert name in [other.split(".")[0] for other in found.ops]
            assert found.kind is rule.kind, op


@pytest.mark.parametrize(
    ("operators", "copy", "expected"),
    [
        (READ, "Memcpy DtoH (Device -> Pinned)", general.SCALAR_READ),
        (READ, "", general.SCALAR_READ),
        (COPY, "DtoH", general.COPY_TO_HOST),
        (COPY, "HtoD", general.COPY_TO_DEVICE),
        (["aten::index", "aten::nonzero"], "DtoH", general.BOOLEAN_MASK),
        (["aten::index", *COPY], "HtoD", general.HOST_INDEX),
        (["aten::index_put_", *COPY], "HtoD", general.SET_ELEMENT),
        (["aten::one_hot", *READ], "DtoH", general.ONE_HOT),
        (["ProdBackward1", *READ], "DtoH", composite.PRODUCT_BACKWARD),
        (["aten::where", *READ], "DtoH", general.SCALAR_READ),
        (["mine::kernel"], "", rules.UNEXPLAINED),
        ([], "", general.SYNCHRONIZE_DEVICE),
    ],
)
def test_the_operators_and_the_copy_decide(operators, copy, expected):
    assert rules.explain(operators, copy) is expected


def test_a_bare_synchronize_is_explained_by_what_it_waits_for():
    assert rules.explain([], scope="event") is general.SYNCHRONIZE_EVENT
