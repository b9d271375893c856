"""Finds the user's line from any thread. Autograd's have no Python of their own."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from hostwait.hollow.driver import build
from hostwait.hollow.recording.machine import machine
from hostwait.hollow.values.kernels import hide_from_compiler
from hostwait.trace import sites
from hostwait.trace.records import Frame, Site

Place = tuple[Site, tuple[Frame, ...]]

_TORCH = (os.path.dirname(torch.__file__) + os.sep, str(build.cache()), "<")  # Or its output.
_callers: list[Place] = []  # Of the backward passes under way.


def install() -> None:
    autograd: Any = torch.autograd
    autograd._engine_run_backward = _remembering_caller(autograd._engine_run_backward)


def _remembering_caller(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def backward(*args: Any, **kwargs: Any) -> Any:
        machine.drain()
        _callers.append(caller := here())
        try:
            return run(*args, **kwargs)
        finally:
            machine.drain()
            _callers.remove(caller)
            machine.tell("ran_backward")

    hide_from_compiler(backward)
    return backward


def here() -> Place:
    site, path = sites.located(sys._getframe(1))
    is_users = site.file is not None and not sites.is_library(site.file)
    callers = _callers[-1:]
    if is_users or not callers or torch._C._current_graph_task_id() < 0:
        return site, path
    outer, above = callers[0]
    return outer, above + path


def with_origin() -> tuple[Site, Frame | None]:
    """The user's line, and the innermost line of a library other than torch, if it called one."""
    site, path = here()
    for frame in path[:0:-1]:
        if not frame.file.startswith(_TORCH):
            return site, frame
    return site, None
