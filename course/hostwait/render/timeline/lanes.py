"""The streams and totals of a trace, in whole nanoseconds from its start.

Integers make a picture the same regardless of the clock's value when the trace began.
"""

from collections.abc import Iterator
from itertools import chain

from hostwait.render.summary import length_ns
from hostwait.trace.records import GRAPH_REPLAY
from hostwait.trace.trace import Trace

Stream = tuple[int, int]  # A device, and a stream on it.


class Lanes:
    """A trace with the totals that pictures and reports show. A lane is a row of a timeline."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.copies = -sum(launch.is_copy for launch in trace.backlog)
        self.replays = -sum(launch.op == GRAPH_REPLAY for launch in trace.backlog)
        streams: set[Stream] = set()
        for launch in chain(trace.backlog, trace.launches):
            streams.add((launch.device, launch.stream))
            self.copies += launch.is_copy
            self.replays += launch.op == GRAPH_REPLAY
        self.streams = sorted(streams) or [(0, 0)]
        self.kernels = len(trace.launches) - self.copies - self.replays
        self.host_ns = self.ns(max(trace.end, max((w.end for w in trace.waits), default=0)))
        self.total_ns = max(self.host_ns, self.ns(trace.finish))
        self.blocked_ns = sum(map(length_ns, trace.waits))
        self.idle_ns = sum(end - start for start, end in self.idle())

    def ns(self, time: float) -> int:
        """Converts a time on the trace's clock to nanoseconds from the trace's start."""
        return round((time - self.trace.start) * 1000) if time > self.trace.start else 0

    def idle(self) -> Iterator[tuple[int, int]]:
        """The intervals in which no stream had work running."""
        gaps = ((self.ns(start), self.ns(end)) for start, end in self.trace.device_idle())
        return ((start, end) for start, end in gaps if end > start)
