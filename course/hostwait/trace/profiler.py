"""Logs a program's profiler ranges and optimizer steps, and keeps torch.profiler usable."""

from collections.abc import Callable
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from hostwait.trace.log import Enter, Entry, Leave, OptimizerStep


def range_methods(record_function: Any, write: Callable[[Entry], None]) -> dict[str, Any]:
    """Returns replacements for the methods of torch's `record_function` that log each range."""
    original_enter, original_exit = record_function.__enter__, record_function.__exit__

    def enter(label: Any) -> Any:
        write(Enter(label.name))
        return original_enter(label)

    def leave(label: Any, *error: Any) -> None:
        write(Leave())
        original_exit(label, *error)

    return {"__enter__": enter, "__exit__": leave}


def step_hook(write: Callable[[Entry], None]) -> Callable[..., None]:
    """Returns an optimizer hook that logs each step, under a name such as "Adam#0"."""
    names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
    numbers = count()

    def hook(optimizer: Any, *_: Any) -> None:
        if optimizer not in names:
            names[optimizer] = f"{type(optimizer).__name__}#{next(numbers)}"
        write(OptimizerStep(names[optimizer]))

    return hook


def without_python_stacks(config: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the method `torch.autograd.profiler.profile.config`, so that `with_stack` is ignored.

    The profiler would record each of hostwait's own Python calls, which takes minutes. It also
    keeps pointers to their names, and `key_averages()` fails if one has been freed.
    """

    def replacement(profile: Any, *args: Any, **kwargs: Any) -> Any:
        asked, profile.with_stack = profile.with_stack, False
        try:
            return config(profile, *args, **kwargs)
        finally:
            profile.with_stack = asked

    return replacement
