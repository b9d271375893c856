"""hostwait's own functions, for a program that calls them while it runs on the hollow runtime."""

from contextlib import AbstractContextManager, nullcontext

import torch

from hostwait.hollow.recording.log_writer import open_writers, write_to_all
from hostwait.hollow.recording.machine import machine
from hostwait.trace import costs
from hostwait.trace.log import HostTask, Kernel


def simulate() -> AbstractContextManager[None]:
    """Does nothing: "cuda" is there already."""
    return nullcontext()


def clock_ms() -> float:
    return next((writer.now / 1000 for writer in open_writers()), 0.0)


def host_work(ms: float, label: str = "host work") -> None:
    write_to_all(HostTask(costs.from_ms(ms, "host_work"), label))


def device_work(ms: float, label: str = "kernel") -> None:
    current = torch.cuda.current_stream()
    stream = machine.stream(current.device_index, current.cuda_stream)
    cost = costs.from_ms(ms, "device_work")
    write_to_all(Kernel(label, stream, cost, False, costs.DISPATCH, costs.LAUNCH))
