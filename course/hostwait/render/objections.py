"""Writes the messages about waits that `limit_waits` and the pytest plugin show."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hostwait.render.report.remedies import remedy, with_ordering
from hostwait.render.text import explain_waits, list_waits
from hostwait.trace.analysis.ordering import needed_waits
from hostwait.trace.records import Objection, Reason, Wait
from hostwait.trace.run import AuditedRun
from hostwait.trace.trace import Trace
from hostwait.trace.verdict import is_accepted, judge


def failure_message(traces: Sequence[Trace], objections: Sequence[Objection]) -> str:
    paragraphs = []
    for objection in objections:
        paragraphs.append(objection.text)
        if objection.reason is Reason.TOO_MANY:
            paragraphs.append(explain_waits([w for trace in traces for w in _with_remedies(trace)]))
    return "\n\n".join(paragraphs)


def _with_remedies(trace: Trace) -> list[Wait]:
    """The waits that are not accepted, each with the remedy that suits where it happens."""
    groups = {cause: group for group, cause in enumerate(trace.waits.tally())}
    numbers = [groups[wait.cause] for wait in trace.waits]
    needed = needed_waits(trace.log, numbers) if trace.log else {}
    fitting = {c: with_ordering(remedy(c), c, needed.get(group)) for c, group in groups.items()}
    return [replace(w, instead=fitting[w.cause]) for w in trace.waits if not is_accepted(w.cause)]


def summarize_run(run: AuditedRun) -> dict[str, Any]:
    """Summarizes a run in plain values, which can be sent from one process to another."""
    waits = [wait for trace in run.traces for wait in trace.waits]
    problems = judge(run.traces, None, gaps=run.gaps, strict=True)
    remarks = [f"    {each.text}" for each in problems if each.reason is not Reason.ON_HOST]
    return {
        "waits": len(waits),
        "used_device": any(process.used_device for process in run.processes),
        "text": "\n".join(filter(None, [list_waits(waits), *remarks])),
    }
