"""Hooks for os.fork(). A child inherits held locks, but not the threads that hold them."""

import os
from collections.abc import Callable

_child_resets: list[Callable[[], object]] = []


def reset_in_child(reset: Callable[[], object]) -> None:
    """Call `reset` in each forked child, before any hook of `register_hooks`."""
    _child_resets.append(reset)


def register_hooks(
    before: Callable[[], object], in_parent: Callable[[], object], in_child: Callable[[], object]
) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _run_child_resets() -> None:
    for reset in _child_resets:
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_child_resets)
