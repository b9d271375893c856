"""The simulated machine: it writes down what a program asks of its devices.

No thread runs and nothing sleeps. Values are computed at once. Each request becomes an entry of the
log, from which the clock works out when a GPU would have had them, and what may race.
"""

from __future__ import annotations

import itertools
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hostwait.rules.allocator import CACHE_FULL
from hostwait.rules.rule import Rule
from hostwait.simulator.core.log_writer import LogWriter, lacking
from hostwait.simulator.core.memory import Block, Memory
from hostwait.simulator.memory_stats import BLOCK, SMALL
from hostwait.trace import costs, sites
from hostwait.trace.log import (
    Allocate,
    Entry,
    EventRecord,
    Free,
    HostTask,
    Kernel,
    Share,
    Stream,
    StreamWaitEvent,
    Sync,
)
from hostwait.trace.races.byte_ranges import Region
from hostwait.trace.records import Cause, Finding, FindingKind, Site, Unknown
from hostwait.trace.trace import Trace

DEVICE_COUNT = 2
STREAM_POOL = 32  # torch hands out this many streams on a device, and then the same ones again.
_MOST_UNCOUNTED = 4096  # Allocations and frees that `memory_stats` has yet to count.
_PASSING_EVENT = 0  # For an event that is followed as soon as it is recorded.
_NOWHERE = Site()

Regions = tuple[Region, ...]
numbers = itertools.count(1)  # For blocks and events, which may outlive a simulation.
_entry: Any = tuple.__new__  # A named tuple's own constructor takes three times as long.


class Allocation:
    """One storage's share of a device's memory. A tensor and its views hold the same one."""

    __slots__ = ("__weakref__", "asked", "block", "hidden_write", "large", "memory", "pool", "size")

    def __init__(self, memory: Memory, size: int, site: Site | None = None) -> None:
        self.memory, self.asked = memory, size
        self.size = size = size + -size % BLOCK
        stream = machine.selected.queues[memory.device]
        capture = machine.capture
        self.pool = pool = memory.pool if capture is None else capture.pool_for(stream, memory)
        if size > SMALL:
            self.large: Block | None = memory.take(size, stream, pool)
        else:
            if size > pool.small_room:
                memory.make_small_room(pool)
            pool.small_room -= size
            self.large = None
        self.block = block = next(numbers)
        self.hidden_write: tuple[int, Site] | None = None  # The last one through `.data`.
        memory.allocated = allocated = memory.allocated + size
        if allocated > memory.peak:
            memory.peak = allocated
        memory.stats.pending.append(self.asked)
        if len(memory.stats.pending) > _MOST_UNCOUNTED:
            memory.stats.catch_up()
        entry = _entry(Allocate, (block, size, stream, site or sites.here()))
        machine.pending.append(entry)
        if pool.history is not None:
            pool.history.append(entry)
            capture.entries.append(entry)

    def grow(self, size: int) -> None:
        if size > self.size:
            self.resize(size)

    def resize(self, size: int) -> None:
        # As on CUDA, both blocks exist for a moment. The old one leaves with `other`.
        other = Allocation(self.memory, size)
        self.size, other.size = other.size, self.size
        self.asked, other.asked = other.asked, self.asked
        self.block, other.block = other.block, self.block
        self.large, other.large = other.large, self.large
        self.pool, other.pool = other.pool, self.pool

    def __del__(self) -> None:
        try:
            large, memory = self.large, self.memory
        except AttributeError:  # The device had no room for it.
            return
        memory.allocated -= self.size
        memory.stats.pending.append(-self.asked)
        if large is None:
            self.pool.small_room += self.size
        else:
            large.in_use = False
        if self.pool.history is not None:
            self.pool.history.append(Free(self.block))
        if machine is not None and machine.on:  # At exit, the module may be gone first.
            machine.free(self.block)


class Selection(threading.local):
    """What "cuda" and "the current stream" mean. As on CUDA, each thread has its own."""

    def __init__(self) -> None:
        self.device = 0
        self.queues: list[Stream] = [(device, 0) for device in range(DEVICE_COUNT)]
        self.blame: tuple[str, Rule] | None = None
        # The number of autograd's next node at each change of stream, and the streams from then on.
        self.history: list[tuple[int, tuple[Stream, ...]]] = []


class Machine(LogWriter):
    def __init__(self) -> None:
        self.on = False
        self.grad_enabled: Callable[[], bool] = lambda: True  # torch's own, once it is loaded.
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self.requests = 0  # Launches and stretches of host work.
        self._streams_made: Counter[int] = Counter()
        self.devices_listed = DEVICE_COUNT  # What device_count() says. The rest can still be named.
        self.memory = [
            Memory(device, self._free_cache, self.emit) for device in range(DEVICE_COUNT)
        ]
        self.selected = Selection()
        self.process = os.getpid()
        self.host_thread = threading.get_ident()
        self.guarded: tuple[int, set[Stream]] | None = None  # See `free`.
        self.sync_debug_mode = 0
        self.random_state: Any = None  # The device's, if it does not share the host's generator.
        self.capture: Any = None  # The CUDA graph's Capture, while one is under way.
        # Blocks that a graph's replay has overwritten, each with what to do if it is read.
        self.overwritten: dict[int, Callable[[Site], None]] = {}
        self._named_streams: dict[str, Stream] = {}
        self.notes: list[str] = []

    def free(self, block: int) -> None:
        """The garbage collector may call this at any moment, so it must not flush."""
        if not self.has_streams:  # Where a block was freed matters only to a race.
            self.pending.append(_entry(Free, (block, _NOWHERE)))
            return
        entries: list[Entry] = []
        if self.guarded is not None and block >= self.guarded[0]:
            # Autograd calls record_stream on the gradients that it passes between streams.
            entries += (Share(block, stream) for stream in self.guarded[1])
        entries.append(Free(block, sites.here()))
        self.pending += entries
        self.overwritten.pop(block, None)
        if self.capture is not None:
            self.capture.entries += entries

    def share(self, block: int, stream: Stream) -> None:
        """`record_stream`."""
        self.emit(Share(block, stream))
        if self.capture is not None:
            self.capture.entries.append(Share(block, stream))

    def _free_cache(self, device: int) -> None:
        """Handing memory back makes the host wait, so the allocator never does it in a capture."""
        for variable in filter(os.environ.get, ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")):
            self.note(f"The device was full, and the simulated allocator ignores {variable}.")
        if self.capture is None and self.memory[device].release():
            self.wait(CACHE_FULL, "empty_cache", device=device)

    def new_stream(self, device: int) -> Stream:
        self.expect_races(between_streams=True)
        self._streams_made[device] += 1
        stream = device, (self._streams_made[device] - 1) % STREAM_POOL + 1
        self.stream_names.pop(stream, None)
        return stream

    def named_stream(self, name: str, device: int) -> Stream:
        """A stream that torch makes on first use and then keeps, such as the one for captures."""
        if name not in self._named_streams:
            self._named_streams[name] = self.new_stream(device)
        return self._named_streams[name]

    def spend(self, duration: float, label: str = "") -> None:
        """Keeps the host busy."""
        if duration or label:
            self.requests += 1
            self.pending.append(_entry(HostTask, (duration, label)))
            if label or len(self.pending) >= self.batch:
                self.flush()

    def launch(
        self,
        op: str,
        device: int,
        duration: float,
        is_copy: bool = False,
        reads: Regions = (),
        writes: Regions = (),
        site: Site | None = None,
    ) -> None:
        """Queues work on the device's current stream."""
        stream, site = self.selected.queues[device], site or sites.here()
        fields = op, stream, duration, is_copy, costs.DISPATCH, costs.LAUNCH, site, reads, writes
        if self.capture is not None and self.is_capturing(stream):
            self.capture.launched(_entry(Kernel, fields))
            self.spend(costs.DISPATCH + costs.LAUNCH)
            return
        if self.overwritten:
            self._use_overwritten(reads, writes, site)
        self.requests += 1
        self.pending.append(_entry(Kernel, fields))
        if len(self.pending) >= self.batch:
            self.flush()

    def _use_overwritten(self, reads: Regions, writes: Regions, site: Site) -> None:
        for block, _ in writes:
            self.overwritten.pop(block, None)
        for block, _ in reads:
            if report := self.overwritten.get(block):
                report(site)

    def is_capturing(self, stream: Stream) -> bool:
        return self.capture is not None and self.capture.takes(stream)

    def transfer(
        self,
        op: str,
        device: int,
        size: int,
        rule: Rule | None,
        reads: Regions = (),
        writes: Regions = (),
    ) -> None:
        """A copy to or from the host. With a rule it blocks."""
        if size:
            self.launch(op, device, costs.transfer_time(size), True, reads, writes)
            if rule is not None:
                self.drain(rule, op, device)
            else:
                self.flush()  # The host's next touch of pinned memory may race with this.

    def record(self, event: int, stream: Stream) -> None:
        if self.capture is None or not self.capture.take_record(EventRecord(event, stream)):
            self.emit(EventRecord(event, stream))

    def follow_event(self, stream: Stream, event: int) -> None:
        """Later work on `stream` starts only after the event."""
        if self.capture is None or not self.capture.take_follow(StreamWaitEvent(stream, event)):
            self.emit(StreamWaitEvent(stream, event))

    def follow(self, stream: Stream, other: Stream) -> None:
        """Later work on `stream` starts only after what is on `other` now."""
        with self._lock:
            self.record(_PASSING_EVENT, other)
            self.follow_event(stream, _PASSING_EVENT)

    def forget(self, event: int) -> None:
        self.clock.events.pop(event, None)
        self.races.events.pop(event, None)

    def wait(
        self,
        rule: Rule,
        op: str,
        *,
        stream: Stream | None = None,
        event: int | None = None,
        device: int | None = None,
    ) -> None:
        """Waits for a stream, an event, a device, or else for everything."""
        if self.capture is not None:
            self.capture.check_wait(stream, event)
        blame = self.selected.blame
        if blame is not None and blame[1].kind is rule.kind:
            op, rule = blame
        assert rule.kind is not None
        scope = "stream" if stream else "event" if event else "device"
        site, path = sites.located() if self.traces else (_NOWHERE, ())
        cause = Cause(
            rule.kind, op, site, rule.why, rule.instead, scope, path, "", self.grad_enabled()
        )
        self.emit(Sync(cause, costs.WAKE, stream, event, device))
        if self.sync_debug_mode and scope == "stream":  # As on CUDA, it misses the other scopes.
            self._complain_of_wait()

    def _complain_of_wait(self) -> None:
        message = "called a synchronizing CUDA operation"
        if self.sync_debug_mode == 2:
            raise RuntimeError(message)
        site = sites.here()
        warnings.warn_explicit(message, UserWarning, site.file or "", site.line or 0)

    def drain(self, rule: Rule, op: str, device: int) -> None:
        """Waits for everything on the device's current stream."""
        self.wait(rule, op, stream=self.selected.queues[device])

    def poll(self, *, stream: Stream | None = None, event: int | None = None) -> bool:
        """Whether the stream or the event is done. If so, the host now knows it."""
        if self.capture is not None:
            self.capture.check_wait(stream, event)
        seen = Sync(None, stream=stream, event=event)
        with self._lock:
            self.spend(costs.POLL)
            done = self.now >= self.clock.done_at(seen)
            if done:
                self.emit(seen)
        return done

    @contextmanager
    def blaming(self, op: str, rule: Rule) -> Iterator[None]:
        """Explains waits of the rule's kind by the call that led to them, not by the operator."""
        selected = self.selected
        outer, selected.blame = selected.blame, (op, rule)
        try:
            yield
        finally:
            selected.blame = outer

    def report(
        self, kind: FindingKind, site: Site, why: str, instead: str, only: Trace | None = None
    ) -> Callable[[], None]:
        """Lists a finding, once a line. Returns a function that takes it back."""
        finding = Finding(kind, site, why, instead)
        lists = lacking(kind, site, self.traces if only is None else [only])
        for findings in lists:
            findings.append(finding)

        def retract() -> None:
            for findings in lists:
                findings[:] = [known for known in findings if known is not finding]

        return retract

    def report_unknown(self, op: str) -> None:
        unknown = Unknown(op, sites.here())
        for trace in self.traces:
            if unknown not in trace.unknown:
                trace.unknown.append(unknown)

    def note(self, text: str) -> None:
        """Says where the simulation departs from CUDA, in this trace and in later ones."""
        for notes in (self.notes, *(trace.notes for trace in self.traces)):
            if text not in notes:
                notes.append(text)

    @contextmanager
    def recording(self, trace: Trace) -> Iterator[None]:
        trace.notes = list(self.notes)
        with self.writing(trace):
            yield


machine = Machine()
