"""Defines the two sides to compare (simulator and CUDA build), and what is measured on each."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from hostwait import simulator
from hostwait.trace.trace import Trace


@dataclass
class Outcome:
    waits: int = 0  # Calls that made the host wait. A call that synchronizes twice counts once.
    launches: int = 0  # Kernels, copies and calls to libraries such as cuBLAS.
    peak: int = 0  # Bytes allocated on the device, above the level at the start.
    error: str = ""  # "RuntimeError: ..."
    unknown: bool = False  # The simulator does not know whether it waits.
    answer: str = ""  # The repr of what a claim's statement left in the variable `answer`.


class Side(NamedTuple):
    # The "cuda" device can be used inside this context.
    session: Callable[[], AbstractContextManager[Any]]
    counting: Callable[[Outcome], AbstractContextManager[None]]

    def observe(self, statement: Callable[[], Any]) -> tuple[Outcome, Any]:
        outcome, result = Outcome(), None
        with self.counting(outcome):
            try:
                result = statement()
            except Exception as error:
                outcome.error = described(error)
        return outcome, result


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:240]


@contextmanager
def _on_the_simulator(outcome: Outcome) -> Iterator[None]:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with simulator.recording(trace := Trace()):
        yield
    outcome.waits, outcome.launches = len(trace.waits), len(trace.launches)
    outcome.peak = torch.cuda.max_memory_allocated() - before
    outcome.unknown = bool(trace.unknown)


@contextmanager
def _on_the_cuda_build(outcome: Outcome) -> Iterator[None]:
    from hollow.counting import counted

    with counted() as counts:
        yield
    outcome.waits, outcome.launches = counts.waits, counts.launches + counts.copies
    outcome.peak = counts.peak_bytes


SIMULATOR = Side(simulator.simulate, _on_the_simulator)
CUDA_BUILD = Side(nullcontext, _on_the_cuda_build)
