"""Puts a program's `record_function` ranges and optimizer steps in the open journals."""

import threading
import weakref
from itertools import count
from typing import Any

import torch
from torch.autograd.profiler import profile, record_function
from torch.optim import optimizer as optim

from hostwait.hollow.recording import memory_attribution
from hostwait.hollow.recording.log_writer import RuntimeLogWriter, each_log_writer
from hostwait.hollow.values.kernels import hide_from_compiler
from hostwait.trace.log import Enter, Entry, Leave, OptimizerStep
from hostwait.trace.profiler import without_python_stacks


def install() -> None:
    enter, leave = record_function.__enter__, record_function.__exit__
    names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
    numbers = count()

    def enter_range(label: record_function) -> Any:
        _mark_range(Enter(label.name))
        return enter(label)

    def leave_range(label: record_function, *error: Any) -> None:
        _mark_range(Leave())
        leave(label, *error)

    def before_step(optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            memory_attribution.optimizers[id(optimizer)] = optimizer
            each_log_writer(lambda journal: _stepping(journal, True))

    def after_step(optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            if optimizer not in names:
                names[optimizer] = f"{type(optimizer).__name__}#{next(numbers)}"
            each_log_writer(lambda journal: _stepping(journal, False))
            each_log_writer(lambda journal: journal.write(OptimizerStep(names[optimizer])))

    for function in (enter_range, leave_range, before_step, after_step):
        hide_from_compiler(function)
    record_function.__enter__ = enter_range  # type: ignore[method-assign]
    record_function.__exit__ = leave_range  # type: ignore[method-assign]
    profile.config = without_python_stacks(profile.config)  # type: ignore[method-assign]
    optim.register_optimizer_step_pre_hook(before_step)
    optim.register_optimizer_step_post_hook(after_step)


def _mark_range(entry: Entry) -> None:
    if threading.current_thread() is threading.main_thread():  # Another's ranges would not nest.
        each_log_writer(lambda journal: journal.write(entry))


def _stepping(journal: RuntimeLogWriter, begins: bool) -> None:
    journal.ledger.is_stepping = begins
    journal.ledger.survey()
