"""A thread-safe `ast.parse` that prints no warnings, for parsing users' code."""

import ast
import gc
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock

from hostwait import forks

_lock = RLock()
# Hold the lock during a fork. Otherwise the child could inherit disabled warnings and gc.
forks.register_hooks(_lock.acquire, _lock.release, _lock.release)


@contextmanager
def parser_lock() -> Iterator[None]:
    """Disable warnings and garbage collection, and let only one thread in at a time.

    Early releases of Python 3.11 and 3.12 share one recursion counter between all parses. If a
    finalizer runs during a parse, another parse can begin, and the first raises SystemError:
    https://github.com/python/cpython/pull/113035
    """
    with _lock, warnings.catch_warnings(action="ignore"), ExitStack() as undo:
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        yield


def parse(source: str | bytes) -> ast.Module:
    with parser_lock():
        return ast.parse(source)
