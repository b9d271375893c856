"""Recording a block of code, to look at its waits or to put a limit on them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hostwait.render.objections import refusal
from hostwait.render.timeline.display import Ranks, Timeline
from hostwait.trace.concurrency_monitor import watching
from hostwait.trace.verdict import judge

_MOST_RANKS = 64


@contextmanager
def record() -> Iterator[Timeline]:
    """Yields the trace of the block. Recordings nest, and start the simulator if it is off."""
    trace = Timeline()
    hollow = sys.modules.get("hostwait.hollow")  # Not imported here, as few programs need it.
    if hollow and hollow.is_started():
        source = hollow.record_into(trace)
    else:
        from hostwait import simulator

        source = simulator.recording(trace)
    with source:
        yield trace


@contextmanager
def limit_waits(limit: int) -> Iterator[Timeline]:
    """Like `record`, but raises AssertionError if the block waits more than `limit` times.

    It also raises if the count is not known, as when the work stayed on the host.
    """
    __tracebackhide__ = True  # pytest then points at the user's block.
    if not isinstance(limit, int) or limit < 0:
        raise ValueError(f"limit_waits needs a whole number, 0 or more, but got {limit!r}.")
    with record() as trace, watching(trace) as gaps:
        yield trace
    if objections := judge(trace, limit, gaps=gaps, accept=True):
        raise AssertionError(refusal([trace], objections))


def run_ranks(function: Callable[..., Any], /, *args: Any, world_size: int = 2) -> Ranks:
    """Calls `function(rank, *args)` on each of `world_size` ranks, in one process group.

    Each rank has a host and a simulated GPU of its own. Returns their `results` and `traces`.
    """
    from hostwait.simulator.distributed import (
        ranks,  # Some builds of torch have no torch.distributed.
    )

    if not callable(function):
        raise TypeError(f"run_ranks needs a function of the rank, but got {function!r}.")
    if type(world_size) is not int or not 1 <= world_size <= _MOST_RANKS:
        raise ValueError(f"world_size must be from 1 to {_MOST_RANKS}, but is {world_size!r}.")
    traces = [Timeline() for _ in range(world_size)]
    return Ranks(ranks.run(lambda rank: function(rank, *args), traces), traces)
