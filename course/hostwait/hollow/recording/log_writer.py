"""Writes what the hollow runtime sees into a trace's log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from hostwait import rules
from hostwait.hollow.driver.runtime import EventKind
from hostwait.hollow.recording import causes, compiled, notes, user_lines
from hostwait.hollow.recording.machine import (
    AllocatedBlock,
    KernelLaunch,
    Listener,
    OperatorCall,
    Stall,
    Stream,
    machine,
)
from hostwait.hollow.recording.memory_attribution import MemoryAttribution
from hostwait.hollow.recording.value_dependence import ValueDependence
from hostwait.trace import costs, sites
from hostwait.trace.log import (
    Allocate,
    Entry,
    EventRecord,
    Free,
    InitialState,
    Kernel,
    Log,
    OutOfMemory,
    StreamWaitEvent,
    Sync,
)
from hostwait.trace.records import (
    GRAPH_REPLAY,
    Cause,
    Frame,
    Objection,
    Reason,
    Site,
    Unknown,
    WaitKind,
)
from hostwait.trace.replay import Clock
from hostwait.trace.trace import Trace

_TIMER = "cudaEventElapsedTime"
_MAY_WAIT_INSIDE = ("cusolver", "cusparse")


class RuntimeLogWriter(Listener):
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.ledger = MemoryAttribution()
        self.placeholder_reads: dict[tuple[Site, Frame | None], None] = {}
        self.guesses = ValueDependence()
        self.one_off_waits = 0
        self._recompiles = compiled.Recompiles()
        self.stubs: dict[str, Site] = {}
        self.foreign_kernels: dict[Site, None] = {}
        self.failures: dict[Site, str] = {}
        self.has_spared = False
        opening = InitialState(
            blocks={b.number: (b.device, b.size) for b in machine.blocks.values()}
        )
        self._log = trace.log = Log(0.0, opening)
        self._clock = Clock(0.0, opening)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._clock.writing(self.trace), machine.listening(self):
            yield

    @property
    def now(self) -> float:
        return self._clock.now

    def write(self, entry: Entry) -> None:
        self._clock.apply(entry)
        self._log.append(entry)

    def launched(self, launch: KernelLaunch) -> None:
        if launch.kind in (EventKind.UPLOAD, EventKind.DOWNLOAD):
            cost = costs.transfer_time(launch.size)
        else:
            cost = launch.duration or costs.KERNEL
        is_copy = launch.kind in (EventKind.UPLOAD, EventKind.DOWNLOAD)
        op = "item" if launch.op == "_local_scalar_dense" else launch.op
        self.write(Kernel(op, launch.stream, cost, is_copy, costs.DISPATCH, costs.LAUNCH))
        if launch.kind == EventKind.KERNEL and not launch.is_followed:
            self.foreign_kernels[user_lines.here()[0]] = None
        if launch.name.startswith(_MAY_WAIT_INSIDE) and _is_unsettled(op):
            self._doubt(op)

    def _doubt(self, op: str) -> None:
        unknown = Unknown(op, user_lines.here()[0])
        if unknown not in self.trace.unknown:
            self.trace.unknown.append(unknown)

    def replayed(self, launches: list[KernelLaunch], stream: Stream) -> None:
        cost = sum(launch.duration or costs.KERNEL for launch in launches)
        self.write(Kernel(GRAPH_REPLAY, stream, cost, False, costs.DISPATCH, costs.LAUNCH))

    def stalled(self, stall: Stall) -> None:
        cause = None
        is_compiling = compiled.is_compiling(sites.frames())
        if is_compiling and not self._recompiles.is_recurring():
            self.one_off_waits += not stall.continues
        elif is_compiling and not stall.continues:
            site, path = user_lines.here()
            site, texts = site._replace(via=""), (*compiled.RECOMPILED, stall.scope)
            cause = Cause(WaitKind.EXPLICIT, "torch.compile", site, *texts, path[:1])
        elif not stall.continues:
            site, path = user_lines.here()
            op, rule = causes.cause_of(stall, next(sites.frames(), None), path)
            assert rule.kind is not None
            texts = rule.why, rule.instead, stall.scope
            cause = Cause(rule.kind, op, site, *texts, path, "", torch.is_grad_enabled())
        self.write(
            Sync(
                cause,
                costs.WAKE if cause else 0.0,
                stream=stall.stream if stall.scope == "stream" else None,
                event=stall.event if stall.scope == "event" else None,
                device=stall.stream[0] if stall.scope == "device" else None,
            )
        )

    def recorded(self, event: int, stream: Stream) -> None:
        self.write(EventRecord(event, stream))

    def followed(self, stream: Stream, event: int) -> None:
        self.write(StreamWaitEvent(stream, event))

    def allocated(self, block: AllocatedBlock) -> None:
        site, origin = user_lines.with_origin()
        self.ledger.add(block, site, origin)
        # Under a trainer, one line of the user's would be all that the picture of memory shows.
        shown = Site(origin.file, origin.line, origin.source.partition("\n")[0]) if origin else site
        self.write(Allocate(block.number, block.size, (block.device, 0), shown))

    def freed(self, block: AllocatedBlock) -> None:
        self.ledger.remove(block)
        self.write(Free(block.number))

    def reserved(self, device: int, change: int) -> None:
        self.ledger.note_reserved(device)

    def ran_backward(self) -> None:
        self.ledger.survey()

    def ran_out(self, device: int) -> None:
        self.ledger.note_failure(device)
        self.write(OutOfMemory(device, machine.runtime.capacity.value, machine.reserved[device]))

    def read_placeholder(self, call: OperatorCall | None) -> None:
        if not compiled.is_compiling(sites.frames()):
            self.placeholder_reads[user_lines.with_origin()] = None
            self.guesses.read(call)

    def guessed_shape(self, is_worst_case: bool) -> None:
        if not compiled.is_compiling(sites.frames()):
            self.guesses.shape(is_worst_case)

    def joined_job(self, size: int, running: list[int]) -> None:
        if size > 1:
            self.trace.notes.append(notes.ranks(size, running))

    def hung(self, text: str) -> None:
        self.trace.gaps.append(Objection(Reason.HANG, text))

    def spared(self) -> None:
        self.has_spared = True

    def stubbed(self, name: str) -> None:
        if not compiled.is_compiling(sites.frames()):
            self.stubs.setdefault(name, user_lines.here()[0])
            if name == _TIMER:
                self.guesses.read(None)
            else:
                self._doubt(name)

    def kernel_failed(self, op: str, error: Exception) -> None:
        message = str(error).partition("\n")[0]
        self.failures.setdefault(user_lines.here()[0], f"{op}: {message}")


def each_log_writer(action: Callable[[RuntimeLogWriter], None]) -> None:
    with machine.lock:
        machine.drain()
        for listener in machine.listeners:
            if isinstance(listener, RuntimeLogWriter):
                action(listener)


@cache
def _is_unsettled(op: str) -> bool:
    """Whether the table leaves open that the library behind an operator waits by itself."""
    found = rules.lookup(f"aten::{op}", rules.version_of(torch.__version__), ())
    return any(rule.unknown for rule in found)
