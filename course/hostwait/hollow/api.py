"""hostwait's own functions, for a program that calls them while it runs on the hollow runtime."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch

from hostwait.hollow.recording.log_writer import RuntimeLogWriter, each_log_writer
from hostwait.hollow.recording.machine import machine
from hostwait.trace import costs
from hostwait.trace.log import HostTask, Kernel


def simulate() -> AbstractContextManager[None]:
    """Does nothing: "cuda" is there already."""
    return nullcontext()


def clock_ms() -> float:
    machine.drain()
    journals = (
        listener for listener in machine.listeners if isinstance(listener, RuntimeLogWriter)
    )
    return next((journal.now / 1000 for journal in journals), 0.0)


def host_work(ms: float, label: str = "host work") -> None:
    work = HostTask(_duration("host_work", ms), label)
    each_log_writer(lambda journal: journal.write(work))


def device_work(ms: float, label: str = "kernel") -> None:
    current = torch.cuda.current_stream()
    stream = machine.stream(current.device_index, current.cuda_stream)
    cost = _duration("device_work", ms)
    kernel = Kernel(label, stream, cost, False, costs.DISPATCH, costs.LAUNCH)
    each_log_writer(lambda journal: journal.write(kernel))


def _duration(function: str, ms: float) -> float:
    if not 0 <= ms < math.inf:
        raise ValueError(f"hostwait.{function} needs a time of 0 ms or more, but got {ms}.")
    return costs.on_grid(float(ms) * 1000)
