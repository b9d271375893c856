"""Tests that the simulator reports findings on exactly the marked lines of programs.py."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import hostwait
from hostwait.simulator import fresh
from simulator import download_programs, programs  # noqa: F401  (It adds to PROGRAMS.)


@pytest.mark.parametrize("function", programs.PROGRAMS, ids=lambda function: function.__name__)
def test_findings_are_exactly_the_marked_lines(gpu, function):
    lines, first = inspect.getsourcelines(function)
    marked = [
        (line.split("  # ")[1].strip(), inspect.getfile(function), first + offset)
        for offset, line in enumerate(lines)
        if "  # " in line
    ]
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).cuda()
    with hostwait.record() as trace:
        kept = function(model)  # noqa: F841
    assert [(found.kind, found.file, found.line) for found in trace.findings] == marked


def test_a_sum_is_cleared_by_a_backward_after_the_recording(gpu):
    model = nn.Linear(3, 3).cuda()
    with hostwait.record() as trace:
        objective = sum(F.mse_loss(model(x), y) for x, y in programs.batches())
    assert len(trace.findings) == 1
    objective.backward()
    assert trace.findings == []


def test_a_fresh_start_forgets_earlier_steps(gpu):
    weight, kept = torch.ones(3, device="cuda", requires_grad=True), []
    for _ in range(6):
        with fresh(), hostwait.record() as trace:
            kept.append(weight.sum())
            kept[-1].backward()
        assert trace.findings == []


@pytest.mark.parametrize(
    "faulty",
    [programs.list_of_losses, programs.evaluation_without_no_grad, programs.data_between_layers],
)
def test_each_recording_gets_its_own_findings_and_no_others(gpu, faulty):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).cuda()
    for _ in range(2):
        with hostwait.record() as outer:
            faulty(model)
            with hostwait.record() as inner:
                pass
        with hostwait.record() as later:
            pass
        assert [len(trace.findings) for trace in (outer, inner, later)] == [1, 0, 0]


@pytest.mark.parametrize(("ending", "count"), [(SystemExit, 1), (KeyboardInterrupt, 0)])
def test_a_sum_is_judged_only_if_the_program_was_not_cut_short(gpu, ending, count):
    with pytest.raises(ending), hostwait.record() as trace:
        programs.evaluation_without_no_grad(nn.Linear(3, 3).cuda())
        raise ending
    assert len(trace.findings) == count
