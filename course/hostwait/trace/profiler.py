"""Keeps torch.profiler usable in a program that hostwait is recording."""

from collections.abc import Callable
from typing import Any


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
