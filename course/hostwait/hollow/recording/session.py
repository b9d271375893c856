"""Records a block of code on the hollow runtime, as the simulator's `recording` does."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from hostwait import forks
from hostwait.hollow.driver.startup import is_started, start
from hostwait.hollow.recording import notes
from hostwait.hollow.recording.machine import machine
from hostwait.trace.trace import Trace

_open: list[ExitStack] = []
forks.renewing(_open.clear)


@contextmanager
def record_into(
    trace: Trace, *, gpus: int | None = None, memory: int | None = None
) -> Iterator[None]:
    """Writes what the block does to `trace`. Recordings nest. The outermost starts the runtime."""
    if not _open and (gpus or not is_started()):
        start(gpus or 1, memory)
    from hostwait.hollow.recording import hooks, log_writer  # These import torch.

    hooks.install()
    with ExitStack() as stack:
        machine.drain()
        stack.enter_context(log_writer.RuntimeLogWriter(trace).writing())
        _open.append(stack)
        stack.callback(lambda: _open.remove(stack) if stack in _open else None)  # A fork clears it.
        yield


def on_crash(report: Callable[[str, int], object]) -> None:
    """If native code crashes, ends the recordings, calls `report` and exits.

    `report` gets a sentence that names the Python line, and the exit status.
    """
    from hostwait.hollow.recording import user_lines

    process = os.getpid()

    def crashed(number: int) -> None:
        if os.getpid() != process:
            return
        site, status = user_lines.here()[0], 128 + number
        for stack in reversed(list(_open)):
            stack.close()
        where = f"{notes.line(site)}: {site.source}" if site.source else notes.line(site)
        try:
            report(f"Native code crashed with {signal.Signals(number).name} at {where}", status)
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
        os._exit(status)

    machine.runtime.on_crash(crashed)
