"""Works back from measured times to a log, so that a recording can be replayed without a wait.

A profiler says when things happened but not what held them up. Here a wait is taken to have been
for the last work that ended before it did, and a late kernel for what ended just before it began.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from heapq import merge

from hostwait.trace.costs import DISPATCH
from hostwait.trace.log import (
    EventRecord,
    HostTask,
    InitialState,
    Kernel,
    Log,
    Stream,
    StreamWaitEvent,
    Sync,
)
from hostwait.trace.records import Launch, Wait
from hostwait.trace.replay import Clock
from hostwait.trace.trace import Trace

_GAP = 20.0  # Microseconds. Work that is ready starts within this time.
_SKEW = 1.0  # Between the host's clock and the device's.
_NO_EVENT = -1


def log_of(trace: Trace) -> Log:
    return _Builder(trace).log


class _Builder:
    """Each launch's number is also that of an event, recorded after it if anything needs it."""

    def __init__(self, trace: Trace) -> None:
        self.launches = launches = list(trace.launches)
        self.host_starts = [launch.host_start for launch in launches]
        self.by_end = sorted(range(len(launches)), key=lambda number: launches[number].end)
        self.ends = [launches[number].end for number in self.by_end]
        self.latest: dict[Stream, int] = {}  # The last launch so far.
        self.measured_end: dict[Stream, float] = defaultdict(float)
        for launch in trace.backlog:
            if launch.start <= trace.start:
                self.measured_end[_stream(launch)] = launch.end
        opening = InitialState(streams=dict(self.measured_end))
        self.clock = Clock(trace.start, opening)
        self.entries: list[HostTask | Kernel | StreamWaitEvent | Sync] = []
        self.needed: set[int] = set()
        launched = ((launch.host_start, 0, number) for number, launch in enumerate(launches))
        waited = ((wait.start, 1, number) for number, wait in enumerate(trace.waits))
        for _, is_wait, number in merge(launched, waited):
            if is_wait:
                self._wait(trace.waits[number])
            else:
                self._launch(number)
        unlaunched = max((launch.end for launch in trace.backlog), default=0.0)
        self._work_until(max(trace.end, unlaunched))
        self.log = Log(trace.start, opening)
        numbers = iter(range(len(launches)))
        for entry in self.entries:
            self.log.append(entry)
            if isinstance(entry, Kernel) and (number := next(numbers)) in self.needed:
                self.log.append(EventRecord(number, entry.stream))

    def _add(self, entry: HostTask | Kernel | StreamWaitEvent | Sync) -> None:
        self.entries.append(entry)
        self.clock.apply(entry)

    def _work_until(self, time: float) -> None:
        if time > self.clock.now:
            self._add(HostTask(time - self.clock.now))

    def _launch(self, number: int) -> None:
        launch = self.launches[number]
        stream = _stream(launch)
        self._work_until(launch.host_start - DISPATCH)
        dispatch = max(launch.host_start - self.clock.now, 0.0)
        # A kernel may start before its call returns. The rest of the call is then host work.
        call = max(min(launch.host_end, launch.start) - self.clock.now - dispatch, 0.0)
        previous = self.measured_end[stream]
        ready = max(launch.host_end, previous)
        held_by = self._last_to_end(launch.start, before=number)
        if held_by is not None and ready < self.launches[held_by].end > launch.start - _GAP:
            self.needed.add(held_by)
            self._add(StreamWaitEvent(stream, held_by))
            ready = self.launches[held_by].end
        # The time from ready to running goes with the kernel, unless the stream had run dry.
        is_prompt = previous < launch.host_end and launch.start - ready < _GAP
        cost = launch.end - (launch.start if is_prompt else min(launch.start, ready))
        self._add(Kernel(launch.op, stream, cost, launch.is_copy, dispatch, call))
        self.clock.apply(EventRecord(number, stream))
        self.latest[stream], self.measured_end[stream] = number, launch.end

    def _wait(self, wait: Wait) -> None:
        self._work_until(wait.start)
        count = bisect_right(self.host_starts, wait.start)
        if bisect_left(self.host_starts, wait.end - _GAP) > count:
            # Another thread went on launching, so this one held up nothing that we can see.
            self._add(Sync(wait.cause, 0.0, event=_NO_EVENT))
            return
        last = self.launches[count - 1] if count else None
        is_own_copy = last is not None and last.is_copy and last.host_end == wait.start
        awaited = count - 1 if is_own_copy else self._last_to_end(wait.end, before=count)
        sync = Sync(wait.cause, event=_NO_EVENT)
        if awaited is not None:
            stream = _stream(self.launches[awaited])
            if wait.scope == "device":
                sync = Sync(wait.cause, device=stream[0])
            elif self.latest[stream] == awaited:
                sync = Sync(wait.cause, stream=stream)
            else:
                self.needed.add(awaited)
                sync = Sync(wait.cause, event=awaited)
        woken = max(self.clock.now, self.clock.done_at(sync))
        self._add(sync._replace(cost=max(wait.end - woken, 0.0)))

    def _last_to_end(self, time: float, before: int) -> int | None:
        """Of the launches that came before the one with this number."""
        position = bisect_right(self.ends, time + _SKEW)
        recent = self.by_end[max(position - 64, 0) : position]
        return next((number for number in reversed(recent) if number < before), None)


def _stream(launch: Launch) -> Stream:
    return launch.device, launch.stream
