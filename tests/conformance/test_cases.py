"""One table of statements, run on the simulator, and with `-m gpu` on a real GPU.

It needs only torch and pytest: `PYTHONPATH=course pytest tests/conformance`.
"""

from functools import cache

import pytest
import torch

from conformance.cases import CASES
from conformance.comparison import real_gpu
from hostwait import rules, simulator
from hostwait.trace.trace import Trace

REFUSED = [case for case in CASES if case.error is not None]
SETTLED = [case for case in CASES if case.error is None and not case.unknown]
SIMULATED = [case for case in CASES if case.error is None and case.supported]
UNSUPPORTED = [case for case in CASES if not case.supported]


@cache
def simulated(case):
    trace = Trace()  # Not hostwait.record(), whose pictures need NumPy.
    with simulator.simulate():
        statement = case.prepare()
        with simulator.recording(trace):
            statement()
    return trace


@pytest.mark.parametrize("case", SIMULATED, ids=str)
def test_waits_on_the_simulator(case):
    trace = simulated(case)
    assert tuple(wait.kind for wait in trace.waits) == case.waits
    assert bool(trace.unknown) == case.unknown


@pytest.mark.parametrize("case", REFUSED, ids=str)
def test_the_simulator_refuses(case):
    with simulator.simulate():
        statement = case.prepare()
        with pytest.raises(RuntimeError, match=case.error):
            statement()


@pytest.mark.parametrize("case", UNSUPPORTED, ids=str)
def test_the_simulator_says_what_it_does_not_support(case):
    with pytest.raises(NotImplementedError, match="does not support"):
        simulated(case)


def test_every_rule_has_a_case():
    traces = [simulated(case) for case in SIMULATED]
    reasons = {wait.why for trace in traces for wait in trace.waits}
    unknown = {entry.op for trace in traces for entry in trace.unknown}
    quiet = {launch.op for trace in traces if not trace.waits for launch in trace.launches}

    def has_case(rule):
        if any(case.statement in rule.calls for case in UNSUPPORTED):
            return True
        if rule.kind is not None:
            return rule.why in reasons
        names = [op.split("::")[-1].split(".")[0] for op in rule.ops]
        return any(name in (unknown if rule.unknown else quiet) for name in names)

    in_force = [
        rule for rule in rules.ALL_RULES if rule.applies_to(rules.version_of(torch.__version__))
    ]
    assert [rule.ops for rule in in_force if not has_case(rule)] == []


@pytest.mark.gpu
@pytest.mark.parametrize("case", SETTLED, ids=str)
def test_waits_on_cuda(case, tmp_path):
    events = real_gpu.profile(case, tmp_path / "trace.json")
    calls = real_gpu.blocking_calls(events, real_gpu.SPAN)
    assert bool(calls) == bool(case.waits), calls


@pytest.mark.gpu
@pytest.mark.parametrize("case", REFUSED, ids=str)
def test_cuda_refuses(case):
    statement = case.prepare()
    with pytest.raises(RuntimeError, match=case.error):
        statement()
