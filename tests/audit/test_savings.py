"""Tests that a predicted saving matches the time that removing the wait really saves."""

import random

import pytest
import torch

import hostwait
from hostwait.audit.profiler.reader import read_run
from hostwait.render.report.audit_report import AuditReport
from hostwait.trace.analysis.savings import ReducedLog
from hostwait.trace.log import EventRecord, HostTask, Kernel, Log, StreamWaitEvent, Sync
from hostwait.trace.records import Cause, WaitKind
from hostwait.trace.replay import duration, replay
from hostwait.trace.run import AuditedRun, Process

# Each wait, and what a user would put in its place.
WAITS = {
    "x.item()": "pass",
    "big.cpu()": "pass",
    "bool(x)": "pass",
    "pinned.to('cuda')": "pinned.to('cuda', non_blocking=True)",
    "torch.cuda.synchronize()": "pass",
    "side.synchronize()": "pass",
    "event.synchronize()": "pass",
}
RECORDINGS = [
    "add_on_device",
    "alexnet",
    "copy_each_element",
    "copy_once",
    "event_sync",
    "launch_queue",
]


def audit(lines, steps):
    with hostwait.simulate():
        scope = {"torch": torch, "hostwait": hostwait, "x": torch.ones((), device="cuda")}
        scope |= {"big": torch.ones(50_000, device="cuda"), "pinned": torch.ones(999).pin_memory()}
        scope |= {"side": torch.cuda.Stream(), "event": torch.cuda.Event()}
        scope["event"].record()
        torch.cuda.synchronize()
        with hostwait.record() as trace:
            exec("\n    ".join([f"for _ in range({steps}):", *lines]), scope)
    return trace


def program(dice):
    def ms():
        return dice.choice([0.005, 0.05, 1, 4]) * dice.random()

    work = [
        lambda: f"hostwait.host_work({ms()})",
        lambda: f"hostwait.device_work({ms()})",
        lambda: "x + x",
        lambda: f"with torch.cuda.stream(side): hostwait.device_work({ms()})",
        lambda: "event.record()",
        lambda: "side.wait_event(event)",
        lambda: "torch.cuda.current_stream().wait_stream(side)",
    ]
    lines = [make() for make in dice.choices(work, [3, 4, 2, 1, 1, 1, 1], k=dice.randint(2, 8))]
    lines += dice.choices(list(WAITS), k=dice.randint(1, 3))
    return dice.sample(lines, len(lines))


def report_of(trace):
    return AuditReport("program", AuditedRun([Process(trace)]))


def really_saved(lines, steps, entries):
    numbers = {entry.cause.site.line - 2 for entry in entries}
    fixed = [WAITS[line] if number in numbers else line for number, line in enumerate(lines)]
    return (audit(lines, steps).total_ms - audit(fixed, steps).total_ms) * 1e6


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 200), marks=pytest.mark.trial)]
)
def test_a_saving_is_what_removing_the_wait_saves(seeds):
    with hostwait.simulate():
        for seed in seeds:
            dice = random.Random(seed)
            lines, steps = program(dice), dice.randint(2, 6)
            (part,) = report_of(audit(lines, steps)).parts
            claims = [([entry], entry.saves_ns) for entry in part.entries]
            assert claims
            for entries, predicted in [*claims, (part.together, part.together_ns)]:
                real = really_saved(lines, steps, entries)
                assert predicted == pytest.approx(real, rel=0.05, abs=1), (seed, lines)


def test_waits_that_hide_each_other_are_priced_together():
    lines = ["hostwait.device_work(5)", "x.item()", "bool(x)", "hostwait.host_work(5)"]
    report = report_of(audit(lines, 10))
    assert max(entry.saves_ns for entry in report.entries) < 1e6
    assert report.lead.together_ns == pytest.approx(50e6, rel=0.02)
    assert report.advice.startswith("Fix <string>:3 and <string>:4 together, as they hide each")
    assert "estimated" in report.advice and "simulated" in report.advice


@pytest.mark.parametrize("seed", range(5))
def test_a_folded_log_replays_as_the_log_does_when_the_queue_fills(seed):
    dice, log = random.Random(seed), Log()
    causes = [Cause(WaitKind.EXPLICIT, str(number)) for number in range(3)]
    groups = dice.choices(range(3), k=8)
    for group in groups:
        cost = dice.choice([2, 30, 100])
        log.extend([Kernel("k", (0, 0), cost, False, 6, 6)] * dice.randrange(2500))
        log.extend([EventRecord(1, (0, 0)), StreamWaitEvent((0, 1), 1), Kernel("k", (0, 1), 500)])
        log.extend([Sync(causes[group], 12, stream=(0, 0)), HostTask(dice.choice([0, 1e5]))])
    choices = [(), (0,), (1, 2), (0, 1, 2)]
    expected = [duration(log, lambda cause, out=out: int(cause.op) in out) for out in choices]
    assert ReducedLog(log, groups).durations(choices) == pytest.approx(expected)


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_replays_to_its_measured_length(shared, name):
    (trace,) = read_run(shared / "traces" / f"{name}.json.gz").traces
    again = replay(trace.log)
    assert again.total_ms == pytest.approx(trace.total_ms, rel=0.02)
    assert len(again.waits) == len(trace.waits)
