"""Adds the hooks through which a recording sees profiler ranges, optimizers and modules."""

import threading
from functools import cache
from typing import Any

import torch
from torch.autograd.profiler import profile, record_function
from torch.nn.modules import module as modules
from torch.optim import optimizer as optim

from hostwait.hollow.recording import memory_attribution
from hostwait.hollow.recording.log_writer import open_writers
from hostwait.hollow.recording.machine import machine
from hostwait.hollow.torch_private import hide_from_compiler
from hostwait.hollow.values import sparse_checkpoints
from hostwait.trace import profiler
from hostwait.trace.log import Entry

_log_step = profiler.step_hook(machine.write)
_set_state = torch.nn.Module.__setstate__


@cache
def install() -> None:
    sparse_checkpoints.install()
    for name, method in profiler.range_methods(record_function, _log_range).items():
        hide_from_compiler(method)
        setattr(record_function, name, method)
    profile.config = profiler.without_python_stacks(profile.config)  # type: ignore[method-assign]
    for hook in (_before_step, _after_step, _remember_module):
        hide_from_compiler(hook)
    optim.register_optimizer_step_pre_hook(_before_step)
    optim.register_optimizer_step_post_hook(_after_step)
    modules.register_module_parameter_registration_hook(_remember_module)
    modules.register_module_buffer_registration_hook(_remember_module)
    torch.nn.Module.__setstate__ = _restore_module  # type: ignore[method-assign]


def _log_range(entry: Entry) -> None:
    if threading.current_thread() is threading.main_thread():  # Ranges of two threads do not nest.
        machine.write(entry)


def _before_step(optimizer: Any, *_: Any) -> None:
    if not torch.compiler.is_compiling():
        memory_attribution.optimizers[id(optimizer)] = optimizer
        _set_stepping(True)


def _after_step(optimizer: Any, *_: Any) -> None:
    if not torch.compiler.is_compiling():
        _set_stepping(False)
        _log_step(optimizer)


def _set_stepping(is_stepping: bool) -> None:
    with machine.lock:
        for writer in open_writers():
            writer.attribution.is_stepping = is_stepping
            writer.attribution.classify()


def _remember_module(module: Any, *_: Any) -> None:
    if not torch.compiler.is_compiling():  # Dynamo traces this when a buffer is assigned.
        memory_attribution.modules[id(module)] = module


def _restore_module(module: Any, state: Any) -> None:
    """A copied or unpickled module does not register its parameters."""
    _set_state(module, state)
    _remember_module(module)
