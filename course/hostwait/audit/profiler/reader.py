"""Turns what `torch.profiler` recorded on a GPU into a trace."""

import re
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hostwait.audit.profiler.causes import cause_of
from hostwait.audit.profiler.events import not_a_trace, read_events
from hostwait.audit.profiler.extras import Extras
from hostwait.audit.profiler.measured import log_of
from hostwait.errors import UserError
from hostwait.render.summary import duration, plural
from hostwait.render.timeline.chrome_trace import EXTRAS, STEP
from hostwait.render.timeline.display import Timeline
from hostwait.trace.analysis.steps import PROFILER_STEP
from hostwait.trace.packed import Waits
from hostwait.trace.records import HostWork, Launch, Objection, Reason, StepMark, Wait
from hostwait.trace.run import AuditedRun, Process

# The profiler has renamed its categories over the years.
_ROLES = {
    **dict.fromkeys(["cpu_op", "operator"], "op"),
    **dict.fromkeys(["cuda_runtime", "cuda_driver", "runtime"], "call"),
    **dict.fromkeys(["kernel", "gpu_memset", "memset"], "kernel"),
    **dict.fromkeys(["gpu_memcpy", "memcpy"], "copy"),
    "python_function": "frame",
    "user_annotation": "label",
    "trace": "whole",
    STEP: "step",
}
_SYNCHRONIZE = re.compile(r"(?:cuda|cu|hip)(Stream|Event|Device|Ctx|Thread)Synchronize(_\w+)?")
# These return only when the copy is done. ROCm's torch makes every blocking copy with the first.
_BLOCKING_COPY = re.compile(r"hipMemcpyWithStream|(?:cuda|cu|hip)Memcpy(?:2D|DtoH|HtoD)?(?:_\w+)?")
_DIRECTIONS = {"DtoH": r"DtoH|DeviceToHost", "HtoD": r"HtoD|HostToDevice"}
_BETWEEN_DEVICES = re.compile(r"DtoD|PtoP|DeviceToDevice")
_NO_DEVICE = (
    "The trace has the host's calls but none of the device's work, so idle time and savings are "
    "unknown, and a copy that blocks may be missed. Profile with ProfilerActivity.CUDA."
)
_MAY_BLOCK = re.compile(r"(cuda|hip)(Malloc|Free|HostAlloc|FreeHost|Memcpy\w*)")
_LONG_CALL_NS = 10**6
_MAX_STACK_DEPTH = 1000  # Python's own limit. Deeper nesting would take quadratic time.
_MAX_TIME_US = 10**12


class _TimedEvent(NamedTuple):
    """A timed event, in nanoseconds. `link` is the correlation id of a call and its device work."""

    start: int
    end: int
    role: str
    name: str
    link: int | None
    exported: int | None  # For a wait in our own export, the number of its cause.


class _Recording:
    """The events that matter, sorted into the host's threads and the device's streams."""

    def __init__(self, path: Path) -> None:
        self.threads: dict[str, list[_TimedEvent]] = defaultdict(list)
        self.streams: dict[tuple[int, int], list[_TimedEvent]] = defaultdict(list)
        self.whole: list[_TimedEvent] = []
        self.extras: Extras | None = None
        self.untimed = 0  # Kernels and copies whose times the profiler lost.
        self._origin: int | Decimal | None = None
        for number, event in self._with_times(read_events(path)):
            try:
                self._add(event)
            except (TypeError, ValueError, KeyError, ArithmeticError):
                raise UserError(
                    f"{path} is damaged: event {number:,} has a missing or impossible field. "
                    "Export the trace again."
                ) from None

    def _with_times(self, events: Iterator[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Numbers the events. Kernels and copies whose time was lost (given as 0) come last.

        Each of those is placed at the end of the call that launched it, with a duration of 0.
        """
        at_zero = []
        for number, event in enumerate(events, 1):
            role = _ROLES.get(str(event.get("cat")).lower())
            if role in ("kernel", "copy") and event.get("ts") == 0:
                at_zero.append((number, event))
            else:
                yield number, event
        if not at_zero or not self._origin or self.extras:  # Then 0 is a true time.
            yield from at_zero
            return
        self.untimed = len(at_zero)
        spans = (span for spans in self.threads.values() for span in spans)
        ends = {span.link: span.end for span in spans if span.role == "call"}
        for number, event in at_zero:
            link = event["args"].get("correlation") if isinstance(event.get("args"), dict) else None
            if link is not None and (end := ends.get(_integer(link))) is not None:
                yield number, event | {"ts": self._origin + Decimal(end) / 1000, "dur": 0}

    def _add(self, event: dict[str, Any]) -> None:
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        if event["ph"] == "M" and event.get("name") == EXTRAS:
            self.extras = Extras(args)
        role = _ROLES.get(str(event.get("cat")).lower())
        if event["ph"] != "X" or role is None:
            return
        name = sys.intern(str(event["name"]))
        if role == "op" and not _is_operator(name, event["cat"], args):
            role = "label"
        time, length = Decimal(event["ts"]), Decimal(event.get("dur") or 0)
        if self._origin is None:
            self._origin = time
        time -= self._origin
        if max(abs(time), length) > _MAX_TIME_US:
            raise ValueError("more than eleven days")
        start, end = int(time * 1000), int((time + max(length, Decimal(0))) * 1000)
        link, exported = _integer(args.get("correlation")), _integer(args.get(EXTRAS))
        span = _TimedEvent(start, end, role, name, link, exported)
        if role == "whole":
            self.whole.append(span)
        elif role in ("kernel", "copy"):
            device = _integer(args.get("device", event.get("pid"))) or 0
            stream = _integer(args.get("stream", event.get("tid"))) or 0
            self.streams[device, stream].append(span)
        else:
            self.threads[f"{event.get('pid')} {event.get('tid')}"].append(span)


def read_run(path: Path) -> AuditedRun:
    recording = _Recording(path)
    trace = _read(path, recording)
    run = AuditedRun([Process(trace)])
    if recording.extras:
        run.failure, run.gaps = recording.extras.failure, recording.extras.gaps
    if recording.extras or trace.launches:
        trace.log = log_of(trace)
    else:
        run.gaps.append(Objection(Reason.UNAUDITED, _NO_DEVICE))
    if recording.untimed:
        trace.notes.append(
            f"The profiler lost the times of {plural(recording.untimed, 'kernel')}, which "
            "count here as taking no time. So the idle time is too high, and the savings are rough."
        )
    return run


def _read(path: Path, recording: _Recording) -> Timeline:
    on_host = [span for spans in recording.threads.values() for span in spans]
    if not (recording.extras or any(span.role == "call" for span in on_host)):
        if recording.streams:
            raise UserError(
                f"{path} has kernels but none of the host's CUDA calls, so it cannot show waits. "
                "Audit the file as the profiler wrote it."
            )
        if not on_host:
            raise not_a_trace(path, "it has no event from torch or CUDA")
        raise UserError(
            f"{path} is a CPU-only trace: it has no CUDA call or kernel, so it cannot show waits. "
            "Profile on a GPU with ProfilerActivity.CUDA, or audit the script itself."
        )
    return _ProfileReader(recording, on_host).trace


class _ProfileReader:
    def __init__(self, recording: _Recording, on_host: list[_TimedEvent]) -> None:
        self.extras = recording.extras
        self.queued: dict[int | None, str] = {
            span.link: span.name
            for spans in recording.streams.values()
            for span in spans
            if span.link is not None
        }
        self.calls: dict[int | None, tuple[str, int, int]] = {}  # By link: operator, start, end.
        self.waits: list[Wait] = []
        self.uncounted: Counter[str] = Counter()
        self.explain = cache(cause_of)
        # Starting the profiler can take seconds, so leave that time out of the timeline.
        active = [span for span in on_host if span.role in ("op", "call")]
        bounds = recording.whole + on_host if self.extras else active
        self.trace = trace = Timeline(simulated=False)
        trace.start = min((span.start for span in bounds), default=0) / 1000
        trace.end = max((span.end for span in bounds), default=0) / 1000
        for spans in recording.threads.values():
            self._read_thread(spans)
        trace.waits = Waits(sorted(self.waits, key=lambda wait: wait.start))
        self._read_streams(recording.streams)
        self._read_steps(on_host)
        if self.extras:
            self.extras.restore(trace)
        else:
            self._add_notes({span.role for span in on_host})

    def _read_thread(self, spans: list[_TimedEvent]) -> None:
        previous: _TimedEvent | None = None  # A copy that may be the first half of a wait.
        blocked_in: _TimedEvent | None = None  # The operator whose copy was just counted as a wait.
        labels: dict[_TimedEvent, None] = {}
        for span, around in _nested(spans):
            if span.role == "label":
                labels[span] = None
                self.trace.labels.append(HostWork(span.name, span.start / 1000, span.end / 1000))
            if span.role != "call" or any(outer.role == "call" for outer in around[-1:]):
                if span.link in self.queued and span.role == "call":  # The driver's own launch.
                    self.calls.setdefault(span.link, ("", span.start, span.start))
                continue
            operators = [outer for outer in around if outer.role == "op"]
            for outer in around:
                labels.pop(outer, None)  # Only a labelled range without calls is host work.
            if match := _SYNCHRONIZE.fullmatch(span.name):
                scope = match[1].lower() if match[1] in ("Stream", "Event") else "device"
                follows_copy = previous and operators and previous.start >= operators[-1].start
                if operators and operators[-1] is blocked_in:  # Count one wait per torch call.
                    self.waits[-1] = replace(self.waits[-1], end=span.end / 1000)
                else:
                    self._add_wait(span, scope, around, previous if follows_copy else None)
                previous = blocked_in = None
                continue
            if self._blocks(span):
                self._add_wait(span, "stream", around, span)
                previous, blocked_in = None, operators[-1] if operators else None
                continue
            if span.link in self.queued:
                self.calls[span.link] = (_outermost_operator(operators), span.start, span.end)
                previous = span if "Memcpy" in span.name else None
            elif span.end - span.start >= _LONG_CALL_NS:
                labels[span] = None
            if _MAY_BLOCK.fullmatch(span.name):
                self.uncounted[span.name] += span.end - span.start
        trace = self.trace
        work = (HostWork(s.name, s.start / 1000, min(s.end / 1000, trace.end)) for s in labels)
        trace.host_work += (w for w in work if max(w.start, trace.start) < w.end)

    def _blocks(self, call: _TimedEvent) -> bool:
        """Whether this copy blocks the host by itself, without a synchronize call."""
        copy = self.queued.get(call.link, "")
        if _BLOCKING_COPY.fullmatch(call.name):
            return not _BETWEEN_DEVICES.search(call.name + copy)
        return "Memcpy" in call.name and "Device -> Pageable" in copy

    def _add_wait(
        self, call: _TimedEvent, scope: str, around: list[_TimedEvent], copy: _TimedEvent | None
    ) -> None:
        if self.extras and call.exported is not None:
            cause = self.extras.cause(call.exported, scope)
            self.waits.append(Wait.of(cause, call.start / 1000, call.end / 1000))
            return
        operators = [span for span in around if span.role == "op"]
        op = _outermost_operator(operators) or call.name
        start, moved = call.start, ""
        if copy:
            # A copy to pageable memory blocks inside the copy call, and leaves the synchronize
            # call nothing to wait for. So the wait covers both calls.
            start = copy.start
            names = copy.name + self.queued.get(copy.link, "")
            moved = next((way for way, name in _DIRECTIONS.items() if re.search(name, names)), "")
            if copy.link in self.queued:
                self.calls[copy.link] = (_outermost_operator(operators), start, start)
            if copy is not call:
                self.uncounted[copy.name] -= copy.end - copy.start
        cause = self.explain(
            op,
            tuple(span.name for span in operators),
            moved,
            scope,
            tuple(span.name for span in around if span.role == "frame" and "): " in span.name),
            next((span.name for span in reversed(around) if span.role == "label"), ""),
        )
        self.waits.append(Wait.of(cause, start / 1000, call.end / 1000))

    def _read_steps(self, on_host: list[_TimedEvent]) -> None:
        trace = self.trace
        waits = [wait.start for wait in trace.waits]
        launches = [launch.host_start for launch in trace.launches]
        for span in sorted(filter(_step_label, on_host), key=lambda span: span.end):
            time = span.end / 1000
            before = bisect_left(waits, time), bisect_left(launches, time)
            trace.steps.append(StepMark(_step_label(span), time, *before))

    def _read_streams(self, streams: dict[tuple[int, int], list[_TimedEvent]]) -> None:
        launches = []
        for (device, stream), spans in streams.items():
            for span in spans:
                op, *host = self.calls.get(span.link, ("", span.start, span.start))
                times = (time / 1000 for time in (*host, span.start, span.end))
                name = op or _kernel_name(span.name)
                launch = Launch(name, device, stream, span.role == "copy", *times)
                if span.link in self.calls:
                    launches.append(launch)
                else:
                    self.trace.backlog.append(launch)  # Its launch was not recorded.
        for launch in sorted(launches, key=lambda launch: launch.host_start):
            self.trace.launches.append(launch)

    def _add_notes(self, roles: set[str]) -> None:
        notes = self.trace.notes
        if "op" not in roles and self.trace.waits:
            notes.append(
                "With no operators recorded, every wait shows as explicit. Add CPU activity."
            )
        elif "frame" not in roles and self.trace.waits:
            notes.append("Profile with with_stack=True to see which of your functions waited.")
        last = [(wait.kind, wait.scope) for wait in self.trace.waits[-1:]]
        if "frame" not in roles and last == [("explicit", "device")]:
            notes.append("The last wait may be the profiler's own: it synchronizes when it stops.")
        long = [(name, ns) for name, ns in self.uncounted.most_common(3) if ns >= _LONG_CALL_NS]
        if long:
            calls = ", ".join(f"{name} {duration(ns)}" for name, ns in long)
            notes.append(f"Not counted, but these calls can block too: {calls}.")


def _step_label(span: _TimedEvent) -> str:
    """What kind of step ends with this span, if one does."""
    if span.role == "label" and span.name.startswith(f"{PROFILER_STEP}#"):
        return PROFILER_STEP
    is_optimizer = span.role == "label" and span.name.startswith("Optimizer.step#")
    return span.name if is_optimizer or span.role == "step" else ""


def _nested(spans: list[_TimedEvent]) -> Iterator[tuple[_TimedEvent, list[_TimedEvent]]]:
    """Each span in order of time, with the spans around it from the outermost inwards."""
    around: list[_TimedEvent] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.role == "call")):
        while around and not _contains(around[-1], span):
            around.pop()
        yield span, around
        if len(around) < _MAX_STACK_DEPTH:
            around.append(span)


def _contains(outer: _TimedEvent, inner: _TimedEvent) -> bool:
    # Test the midpoint: rounding to microseconds can make a call end after its operator.
    return inner.start + inner.end <= 2 * outer.end and outer.end > outer.start


def _outermost_operator(operators: list[_TimedEvent]) -> str:
    """The outermost ATen operator, which is the one that the user's code called."""
    names = [operator.name for operator in operators]
    return next((name for name in names if name.startswith("aten::")), names[-1] if names else "")


def _is_operator(name: str, category: str, args: dict[str, Any]) -> bool:
    """Distinguishes operators from `record_function` labels, which older profilers mix together."""
    if "::" in name or "Sequence number" in args:
        return True
    is_old = category == "Operator" or "Trace name" in args
    return not is_old and "#" not in name  # Such as ProfilerStep#3 or Optimizer.step#Adam.step.


def _kernel_name(name: str) -> str:
    """`reduce_kernel` for `void at::native::reduce_kernel<512, 1>(...)`."""
    if "::" not in name and not name.startswith("void "):
        return name
    bare = name.removeprefix("void ").replace("(anonymous namespace)", "")
    return re.split(r"[<(]", bare)[0].rpartition("::")[2]


def _integer(value: Any) -> int | None:
    """Parses an id. Older profilers write the id of a stream as "stream 7"."""
    if isinstance(value, str) and (match := re.search(r"\d{1,18}$", value)):
        return int(match[0])
    return int(value) if isinstance(value, int | Decimal) and -1 <= value < 2**64 else None
