"""Where a program's trace comes from: the simulator or the hollow runtime.

Nothing here imports torch before it is asked for a device, as the hollow runtime must come first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hostwait.errors import UserError
from hostwait.trace.trace import Trace

_SIMULATED_GPUS = 2


class Settings(NamedTuple):
    """The device that a program is given. Its children are given the same."""

    gpus: int = 1
    hollow: bool = False
    memory: int | None = None  # In bytes.


def choose(gpus: int, hollow: bool, memory: str | None) -> Settings:
    """The settings for these options, if they go together."""
    if not hollow and gpus > _SIMULATED_GPUS:
        raise UserError(f"The simulator has {_SIMULATED_GPUS} GPUs. For {gpus}, add --hollow.")
    if memory is None:
        return Settings(gpus, hollow, None)
    from hostwait.hollow import parse_size

    return Settings(gpus, hollow, parse_size(memory))


def prepare_caches(settings: Settings) -> list[Path]:
    """Builds what later audits reuse, and returns the folders that a run may add to."""
    if not settings.hollow:
        return []
    from hostwait.hollow.driver import build

    build.built()
    return [build.kernel_cache().resolve()]


@contextmanager
def device(settings: Settings) -> Iterator[None]:
    """Makes "cuda" exist, and records nothing."""
    if settings.hollow:
        from hostwait import hollow

        hollow.start(settings.gpus, settings.memory)
        yield
        return
    from hostwait import simulator

    was_on = simulator.active()
    with simulator.simulate():
        if not was_on:
            simulator.list_devices(settings.gpus)
            if settings.memory:
                simulator.size_devices(settings.memory)
        yield


@contextmanager
def recording(settings: Settings) -> Iterator[Trace]:
    """Yields the trace of the block, which starts on an idle device. Recordings nest."""
    trace = Trace()
    if settings.hollow:
        from hostwait import hollow

        with hollow.record_into(trace, gpus=settings.gpus, memory=settings.memory):
            yield trace
        return
    from hostwait import simulator

    with device(settings):
        simulator.finish_queued_work()
        with simulator.recording(trace):
            yield trace


def on_crash(settings: Settings, report: Callable[[str, int], object]) -> None:
    """`report` gets a sentence and the exit status, if native code crashes under a recording."""
    if settings.hollow:
        from hostwait import hollow

        hollow.on_crash(report)
