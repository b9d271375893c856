"""Records a block of code on the hollow runtime, as the simulator's `recording` does."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from hostwait.hollow.driver.startup import is_started, start
from hostwait.hollow.recording import notes
from hostwait.hollow.recording.machine import machine
from hostwait.trace.records import Objection, Reason
from hostwait.trace.trace import Trace

if TYPE_CHECKING:
    from hostwait.hollow.recording.log_writer import RuntimeLogWriter

# The CPU also refuses some types that a GPU takes, and those are no fault of the program's.
_ASSERTS_ON_A_GPU = re.compile(
    r"out of (bounds|range)|probabilit|between 0 and 1|Class values|_assert"
)
_open: list[ExitStack] = []


@contextmanager
def record_into(
    trace: Trace, *, gpus: int | None = None, memory: int | None = None
) -> Iterator[None]:
    """Recordings nest. The outermost starts the runtime."""
    if not _open and (gpus or not is_started()):
        start(gpus or 1, memory)
    from hostwait.hollow.recording import log_writer

    _install()
    with ExitStack() as stack:
        machine.drain()
        writer = log_writer.RuntimeLogWriter(trace)
        stack.callback(_conclude, writer)
        stack.enter_context(writer.writing())
        _open.append(stack)
        stack.callback(lambda: _open.remove(stack) if stack in _open else None)  # A fork clears it.
        yield


@cache
def _install() -> None:
    from hostwait.hollow.recording import memory_attribution, profiler_marks
    from hostwait.hollow.values import sparse_checkpoints

    profiler_marks.install()
    sparse_checkpoints.install()
    memory_attribution.watch_modules()
    os.register_at_fork(after_in_child=_open.clear)


def _conclude(journal: "RuntimeLogWriter") -> None:
    from hostwait.hollow.recording import compiled

    trace = journal.trace
    # Work on the host is not watched, so a run with none on the device is taken to have had some.
    trace.host_ops = 1
    trace.seeks_findings = False
    trace.gaps += journal.guesses.objections()
    trace.footprint = journal.ledger.footprint()
    if trace.footprint:
        reasons = {gap.reason for gap in trace.gaps}
        trace.footprint = trace.footprint._replace(
            is_known=Reason.PLACEHOLDER not in reasons, is_worst_case=Reason.WORST_CASE in reasons
        )
    if journal.placeholder_reads:
        trace.notes.append(notes.placeholders(journal.placeholder_reads))
    if journal.has_spared:
        trace.notes.append(notes.SPARED)
    trace.notes += compiled.recompile_notes()
    if journal.one_off_waits:
        trace.notes.append(notes.one_off_waits(journal.one_off_waits))
    if journal.stubs:
        trace.notes.append(notes.stubs(journal.stubs))
    if journal.foreign_kernels:
        trace.notes.append(notes.foreign_kernels(journal.foreign_kernels))
    for site, message in journal.failures.items():
        if _ASSERTS_ON_A_GPU.search(message):
            trace.gaps.append(Objection(Reason.DEVICE_ASSERT, notes.failure(site, message), site))
        else:
            trace.notes.append(notes.failure(site, message))


def on_crash(report: Callable[[str, int], object]) -> None:
    """If native code crashes, ends the recordings, calls `report` and exits.

    `report` gets a sentence that names the Python line, and the status of the exit.
    """
    from hostwait.hollow.recording import user_lines

    process = os.getpid()

    def crashed(number: int) -> None:
        if os.getpid() != process:
            return
        site = user_lines.here()[0]
        for stack in reversed(list(_open)):
            stack.close()
        where = f"{notes.line(site)}: {site.source}" if site.source else notes.line(site)
        try:
            report(
                f"Native code crashed with {signal.Signals(number).name} at {where}", 128 + number
            )
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
        os._exit(128 + number)

    machine.runtime.on_crash(crashed)
