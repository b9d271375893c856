"""Puts a program's own landmarks in the log: its `record_function` ranges and optimizer steps."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from torch.autograd.profiler import record_function
from torch.optim.optimizer import register_optimizer_step_post_hook

from hostwait.simulator.core.machine import machine
from hostwait.trace.log import Enter, Leave, OptimizerStep

_enter_range = record_function.__enter__
_leave_range = record_function.__exit__


def _enter(label: record_function) -> Any:
    if threading.get_ident() == machine.host_thread:  # Another thread's ranges would not nest.
        machine.emit(Enter(label.name))
    return _enter_range(label)


def _leave(label: record_function, *error: Any) -> None:
    if threading.get_ident() == machine.host_thread:
        machine.emit(Leave())
    _leave_range(label, *error)


RANGES = {"__enter__": _enter, "__exit__": _leave}


@contextmanager
def steps() -> Iterator[None]:
    names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
    seen = count()

    def mark(optimizer: Any, args: Any, kwargs: Any) -> None:
        if optimizer not in names:
            names[optimizer] = f"{type(optimizer).__name__}#{next(seen)}"
        machine.emit(OptimizerStep(names[optimizer]))

    with register_optimizer_step_post_hook(mark):
        yield
