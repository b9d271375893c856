"""Fails a call whose result would depend on which stream, or the host, gets there first."""

import re
from dataclasses import replace

import torch

from hostwait.checks.failure import CheckFailed
from hostwait.checks.inputs import walk
from hostwait.checks.messages.waits import quote
from hostwait.checks.testing import failure
from hostwait.recording import record
from hostwait.simulator.core.tensor import is_pinned
from hostwait.trace.records import RACES, Finding, FindingKind, Site
from hostwait.trace.trace import Trace

# What the answer did, and the same for the class report.
_FAULTS = {
    FindingKind.READ_BEFORE_READY: (
        "read a download that may not have arrived",
        "read a non-blocking download too early",
    ),
    FindingKind.STREAM_RACE: (
        "used the same memory on two streams, in no fixed order",
        "left two streams unordered",
    ),
    FindingKind.WRITE_BEFORE_UPLOAD: (
        "wrote to pinned memory whose upload may not be done",
        "reused a pinned buffer too early",
    ),
    FindingKind.FREED_WHILE_IN_USE: (
        "freed memory that another stream may still be using",
        "freed memory that another stream was using",
    ),
    FindingKind.FREED_BEFORE_REPLAY: (
        "replayed a graph after a tensor that it was captured with had been freed",
        "freed a tensor that a graph needed",
    ),
}

_CALLER = Site("the caller", None, "(reads the result)")
_UNJOINED = (
    "    the caller's next kernel, which reads the result",
    "That line writes the result on a side stream. Nothing makes the caller's stream wait for it, "
    "so the caller may read the result before it is there.",
    "Before you return, make the caller's stream wait for the other, with wait_stream().",
)
_UNARRIVED = (
    "    the caller, which reads the result",
    "That line starts a non-blocking download. Nothing waits for it before you return.",
    "Synchronize after the download, or download without non_blocking=True.",
)


def found_in(author: str, trace: Trace, result: object) -> CheckFailed | None:
    """The first race within the call, or between it and the caller's use of its tensors."""
    if race := _first(trace):
        # The lines are quoted above the explanation.
        why = re.sub(r" \(`.*?`\)", "", race.why)
        return _failure(author, race, quote(race.site), why, race.instead)
    if any(launch.stream for launch in trace.launches):
        with record() as afterwards, torch.no_grad():
            for _, value in walk("result", result):
                if isinstance(value, torch.Tensor) and value.device.type == "cuda":
                    value.clone()
        race = _first(afterwards)
        if race and race.kind is FindingKind.STREAM_RACE:
            _add_to_picture(race, trace)
            return _failure(author, race, *_UNJOINED)
    return None


def not_arrived(author: str, trace: Trace, result: object) -> CheckFailed | None:
    """A failure if the caller would read a download in `result` before it has arrived."""
    if not any(launch.is_copy for launch in trace.launches):
        return None
    with record() as afterwards, torch.no_grad():
        for _, value in walk("result", result):
            if isinstance(value, torch.Tensor) and is_pinned(value):
                value.clone()
    if race := _first(afterwards):
        _add_to_picture(race, trace)
        return _failure(author, race, *_UNARRIVED)
    return None


def _first(trace: Trace) -> Finding | None:
    return next((finding for finding in trace.findings if finding.kind in RACES), None)


def _add_to_picture(race: Finding, trace: Trace) -> None:
    """The caller's side of the race came after the trace, so it is marked where the call ends."""
    if race.other:
        between = (*race.between[:1], trace.end)
        trace.findings.append(replace(race, site=race.other, other=_CALLER, between=between))


def _failure(author: str, race: Finding, later: str, *advice: str) -> CheckFailed:
    fault, mistake = _FAULTS[race.kind]
    lines = dict.fromkeys([quote(race.other), later] if race.other else [later])
    return failure(
        f"{author} {fault}.",
        reason="not-ready" if race.kind is FindingKind.READ_BEFORE_READY else "race",
        mistake=mistake,
        lines="\n".join(lines),
        hint="\n".join(filter(None, advice)),
    )
