"""What an audit found, grouped and ordered for reading. Every form of the report shows this."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from hostwait.render import footprint
from hostwait.render.entries import Entry, Part
from hostwait.render.remedies import installed_name
from hostwait.render.summary import basis, duration, plural, short_op
from hostwait.trace import Frame, Site
from hostwait.trace.run import Run
from hostwait.trace.steps import Phase
from hostwait.trace.verdict import Objection, stayed_on_host

JSON_FORMAT = "hostwait-audit"
JSON_VERSION = 1
_WORTH_FIXING = 0.01  # Of the whole run.
_MOST_NAMED = 4


class Digest:
    def __init__(self, target: str, run: Run) -> None:
        self.target = target
        self.run = run
        self.failure = run.failure
        used = [process for process in run.processes if process.used_device]
        self.on_host = not used or stayed_on_host(run.traces)
        self.parts = [Part(process) for process in used or run.processes[:1]]
        # The totals are those of the process that a job has to wait for.
        self.lead = max(self.parts, key=lambda part: (bool(part.steps), part.lanes.total_ns))
        self.basis = basis(self.lead.trace)
        self.entries = sorted(
            (entry for part in self.parts for entry in part.entries),
            key=lambda entry: (-(entry.saves_ns or 0), -entry.blocked_ns),
        )
        traces = run.traces
        self.footprint = footprint.fullest(traces)  # Only the hollow runtime has one.
        self.total_waits = sum(len(trace.waits) for trace in traces)
        self.findings = Counter(found for trace in traces for found in trace.findings).most_common()
        self.unknown = list(dict.fromkeys(unknown for t in traces for unknown in t.unknown))
        self.notes = list(dict.fromkeys(note for trace in traces for note in trace.notes))
        self.notes += dict.fromkeys(gap.text for gap in run.gaps if gap.text != run.failure)
        if self.on_host and not run.failure and not run.gaps and self.lead.trace.simulated:
            self.notes.append(
                f"{'The training did not run' if used else 'Nothing ran'} on the device. If the "
                'script needs an option to choose "cuda", give it after the script\'s name.'
            )
        self.objections: list[Objection] | None = None  # None if no gate was asked for.

    @property
    def sees_device(self) -> bool:
        """A profiler may have recorded the host's calls and none of the device's work."""
        return self.lead.trace.simulated or bool(
            self.lead.trace.launches or self.lead.trace.backlog
        )

    @property
    def headline(self) -> str:
        name, count = Path(self.target).name, self.total_waits
        if not count and self.failure:
            return f"{name}: the script stopped before any wait."
        if not count and (self.unknown or self.run.gaps):
            return f"{name}: it is not known whether the host waits."
        if not count:
            return f"{name}: {'the work stayed on the host' if self.on_host else 'no waits'}."
        times = {1: "once", 2: "twice"}.get(count) or plural(count, "time")
        if len(self.parts) > 1:
            times += f" in {len(self.parts)} processes"
        if not self.lead.steps.whole:
            return f"{name}: the host waited {times}."
        steps = plural(len(self.lead.steps), "step")
        return f"{name}: the host waited {times}. In {steps}, the most in one is {self.most:,}."

    @property
    def most(self) -> int:
        """The most waits that count against any one step."""
        return max(max(part.waits_by_step.values(), default=0) for part in self.parts)

    @property
    def advice(self) -> str:
        """One sentence: what to fix first, and what that would gain."""
        priced = [entry for entry in self.entries if entry.saves_ns is not None]
        if not priced:
            return ""
        free = [e for e in priced if not e.accepted and e.phase is not Phase.START_UP]
        best = next((entry for entry in free if entry.repeats), free[0] if free else None)
        part = max(self.parts, key=lambda part: part.together_ns)
        if part.together and part.together_ns > 1.25 * ((best and best.saves_ns) or 0):
            names = list(dict.fromkeys(map(place_of, part.together)))
            if len(names) == 1:
                return f"Fix the waits at {names[0]} first: {self._gain(part.together_ns, part)}."
            if len(names) > _MOST_NAMED:
                names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
            return (
                f"Fix {', '.join(names[:-1])} and {names[-1]} together, as they hide each other: "
                f"{self._gain(part.together_ns, part)}."
            )
        if best:
            part = next(part for part in self.parts if part.process is best.process)
            saved = best.saves_ns or 0
            if saved >= _WORTH_FIXING * part.lanes.total_ns:
                return f"Fix {place_of(best)} first: {self._gain(saved, part)}."
            if best.repeats:
                return (
                    f"No wait costs much. At best, fix {place_of(best)}: {self._gain(saved, part)}."
                )
        return "No wait that repeats is left to fix."

    def _gain(self, saved_ns: int, part: Part) -> str:
        share = saved_ns / (part.lanes.total_ns or 1)
        return (
            f"that would save an estimated {duration(saved_ns)} of {duration(part.lanes.total_ns)} "
            f"({'under 1%' if share < 0.01 else f'{share:.0%}'}, {self.basis} time)"
        )

    @property
    def totals(self) -> str:
        lanes = self.lead.lanes
        whose = f" of {self.lead.process.name or 'the parent'}" if len(self.parts) > 1 else ""
        idle = f"idle {duration(lanes.idle_ns)}" if self.sees_device else "not recorded"
        return (
            f"{self.basis.capitalize()} time{whose}: {duration(lanes.total_ns)} in all, "
            f"host blocked {duration(lanes.blocked_ns)}, device {idle}."
        )

    @property
    def sections(self) -> dict[str, list[Entry]]:
        apart = "Set apart from the steps" if self.lead.steps.whole else "Waits that happen once"
        sections = {
            "Waits that repeat": [e for e in self.entries if e.repeats and not e.accepted],
            apart: [e for e in self.entries if not e.repeats and not e.accepted],
            "Accepted by a comment": [e for e in self.entries if e.accepted],
        }
        return {title: entries for title, entries in sections.items() if entries}

    def json(self) -> str:
        lead = self.lead
        peaks = [size for trace in self.run.traces for size in trace.peak_bytes.values()]
        report = {
            "format": JSON_FORMAT,
            "version": JSON_VERSION,
            "target": self.target,
            "simulated": lead.trace.simulated,
            "failure": self.failure or None,
            "advice": self.advice or None,
            "passed": None if self.objections is None else not self.objections,
            "objections": [{"reason": o.reason, "text": o.text} for o in self.objections or []],
            "total_waits": self.total_waits,
            "total_ms": lead.lanes.total_ns / 1e6,
            "blocked_ms": lead.lanes.blocked_ns / 1e6,
            "idle_ms": lead.lanes.idle_ns / 1e6 if self.sees_device else None,
            "steps": len(lead.steps),
            "peak_bytes": max(peaks, default=0 if lead.trace.simulated else None),
            "memory": footprint.as_json(self.footprint),
            "waits": [_entry_json(entry) for entry in self.entries],
            "together": [
                {
                    "waits": sorted(map(self.entries.index, part.together)),
                    "saves_ms": part.together_ns / 1e6,
                }
                for part in self.parts
                if part.together
            ],
            "findings": [
                {"kind": f.kind, **f.site._asdict(), "count": n, "why": f.why, "instead": f.instead}
                for f, n in self.findings
            ],
            "unknown": [{"op": unknown.op, **unknown.site._asdict()} for unknown in self.unknown],
            "notes": self.notes,
            "files": self.run.files._asdict(),
        }
        return json.dumps(report, indent=2) + "\n"


def location(site: Site | Frame) -> str:
    """Such as "models/net.py:41", from the current folder if the file is inside it."""
    if site.file is None:
        return ""
    file = installed_name(site.file)
    with suppress(ValueError, OSError):
        file = str(Path(file).relative_to(Path.cwd()))
    return f"{file}:{site.line}" if site.line else file


def place_of(entry: Entry) -> str:
    """The shortest words that tell a reader which wait is meant."""
    cause, inside = entry.cause, entry.library_line
    frame = inside or (cause.path[0] if cause.path else None)
    if frame and not frame.line:
        return f"{short_op(cause.op)} in {frame.function}()"
    if inside:
        return f"the wait at {location(inside)}"
    return location(cause.site) or f"{short_op(cause.op)}{' in ' * bool(cause.label)}{cause.label}"


def frequency(entry: Entry) -> str:
    """Such as "2 a step" or "start-up". It is empty where the count says all."""
    rate = entry.per_step
    if not entry.repeats:
        return "" if entry.phase is Phase.ONCE else str(entry.phase)
    if not rate:
        return ""
    if len(entry.by_step) == 1 and entry.phase is Phase.SOME_STEPS:
        return f"in step {min(entry.by_step):,}"
    return f"{rate:,.0f} a step" if rate >= 100 else f"{rate:.3g} a step"


def _entry_json(entry: Entry) -> dict[str, Any]:
    cause, rate = entry.cause, entry.per_step
    path = [
        {"file": f.file, "line": f.line or None, "function": f.function, "source": f.source}
        for f in cause.path
    ]
    return {
        "kind": cause.kind,
        "op": cause.op,
        **cause.site._replace(source=entry.source)._asdict(),
        "count": entry.count,
        "repeats": entry.repeats,
        "phase": entry.phase,
        "per_step": None if rate is None else int(rate) if rate == int(rate) else round(rate, 6),
        "saves_ms": None if entry.saves_ns is None else entry.saves_ns / 1e6,
        "scope": cause.scope,
        "blocked_ms": entry.blocked_ns / 1e6,
        "label": cause.label or None,
        "origin": {key: path[-1][key] for key in ("file", "line", "function")} if path else None,
        "in_library": entry.library_line is not None,
        "path": path,
        "rank": entry.process.rank,
        "process": entry.process.name or None,
        "accepted": entry.accepted,
        "why": cause.why,
        "instead": entry.remedy,
    }
