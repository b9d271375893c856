"""Detects what a trace cannot show: threads that crash, and work done in child processes."""

import inspect
import os
import re
import shlex
import subprocess
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple
from weakref import WeakSet

from hostwait.trace.records import Objection, Reason, Site
from hostwait.trace.sites import is_library
from hostwait.trace.trace import Trace

_PYTHON = re.compile(r"(python[\d.]*w?|torchrun|accelerate|deepspeed)(\.exe)?|.*\.py")
_POPEN = inspect.signature(subprocess.Popen.__init__)


class Child(NamedTuple):
    """A Python process that is about to start."""

    command: list[str]  # Empty for a child of multiprocessing.
    environment: Mapping[str, str]
    is_rank: bool  # Whether it is a rank of a distributed job, and so is expected to use a GPU.


class ConcurrencyMonitor:
    def __init__(self) -> None:
        self.crashes: dict[object, Objection] = {}
        self.children: list[Child] = []


@contextmanager
def collecting_gaps(trace: Trace) -> Iterator[list[Objection]]:
    """Monitors a block whose child processes are not audited. The list is filled at its end."""
    gaps: list[Objection] = []
    with monitoring() as monitor:
        yield gaps
    gaps += monitor.crashes.values()
    # If this process used the device, assume that a child that is not a rank only prepares data.
    if any(child.is_rank or not trace.launches for child in monitor.children):
        text = (
            "The work may have run in a child process, whose waits were not counted. "
            "Put the limit inside the child, or use `hostwait audit`, which follows children."
        )
        gaps.append(Objection(Reason.UNAUDITED, text))


@contextmanager
def monitoring() -> Iterator[ConcurrencyMonitor]:
    monitor = ConcurrencyMonitor()
    with ExitStack() as undo:
        _watch_threads(monitor, undo)
        _watch_children(monitor, undo)
        yield monitor


def describe(error: BaseException) -> tuple[str, Site]:
    """Returns text such as "KeyError: 'x', at train.py:4", and the user's innermost line."""
    frames = traceback.extract_tb(error.__traceback__)
    last = next((f for f in reversed(frames) if not is_library(f.filename)), None)
    site = Site(last.filename, last.lineno, last.line or "") if last else Site()
    try:
        message = str(error).strip().partition("\n")[0]
        if len(message) > 300:  # Cut after a sentence, or else after a word.
            start = message[:301]
            message = start.rpartition(". ")[0] or start.rsplit(" ", 1)[0] + " …"
        message = message.rstrip(".")
    except Exception:
        message = ""
    where = f", at {site.file}:{site.line}" if last else ""
    return f"{type(error).__name__}{': ' * bool(message)}{message}{where}", site


def call_before(undo: ExitStack, owner: Any, name: str, hook: Callable[..., object]) -> None:
    """Until `undo` closes, calls `hook` before each call of `owner.name`, with its arguments."""
    real = getattr(owner, name)
    is_on = True

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_on:
            hook(*args, **kwargs)
        return real(*args, **kwargs)

    @undo.callback
    def restore() -> None:
        nonlocal is_on
        is_on = False
        if getattr(owner, name) is call:  # Otherwise someone has wrapped it since.
            setattr(owner, name, real)

    call.__wrapped__ = real  # type: ignore[attr-defined]
    setattr(owner, name, call)


def _watch_threads(monitor: ConcurrencyMonitor, undo: ExitStack) -> None:
    def crashed(key: object, error: BaseException | None) -> None:
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            what, site = describe(error)
            text = f"A thread failed with {what}. Its remaining waits are unknown."
            monitor.crashes[key] = Objection(Reason.CRASH, text, site)

    def uncaught(args: Any) -> None:
        crashed(args.thread, args.exc_value)

    def starting(thread: threading.Thread) -> None:
        # Logging libraries replace the hook, and not all of them call the previous hook.
        if threading.excepthook not in hooks:
            call_before(undo, threading, "excepthook", uncaught)
            hooks.append(threading.excepthook)

    def result_read(future: Future, timeout: float | None = None) -> None:
        seen.add(future)
        monitor.crashes.pop(future, None)

    def failed(future: Future, exception: BaseException | None) -> None:
        # An error that was never raised only means that a pool dropped the task, as Inductor's
        # does with its warm-up at exit.
        was_raised = exception is not None and (exception.__traceback__ or exception.__cause__)
        if was_raised or isinstance(exception, BrokenExecutor):
            crashed(future, exception)
        if future in seen:  # Checked afterwards, as another thread may be reading the result now.
            monitor.crashes.pop(future, None)

    hooks: list[object] = []
    seen: WeakSet[Future] = WeakSet()
    starting(threading.current_thread())
    call_before(undo, threading.Thread, "start", starting)
    # A pool keeps a task's error in its future, where it is lost unless the result is read.
    call_before(undo, Future, "set_exception", failed)
    call_before(undo, Future, "result", result_read)
    call_before(undo, Future, "exception", result_read)


def _watch_children(monitor: ConcurrencyMonitor, undo: ExitStack) -> None:
    def process(child: BaseProcess) -> None:
        module = getattr(getattr(child, "_target", None), "__module__", None) or ""
        if not module.startswith("torch.utils.data"):
            is_rank = module.startswith("torch.multiprocessing")
            monitor.children.append(Child([], dict(os.environ), is_rank))

    def program(*args: Any, **kwargs: Any) -> None:
        try:
            given = _POPEN.bind(*args, **kwargs).arguments
            command = _words(given["args"])
        except (TypeError, ValueError):
            return  # Popen itself raises an error for bad arguments.
        if any("_inductor" in word and "compile_worker" in word for word in command[:2]):
            return  # Inductor's pool compiles kernels, and launches none.
        if any(_PYTHON.fullmatch(os.path.basename(word)) for word in command[:1]):
            environment = os.environ if given.get("env") is None else given["env"]
            is_rank = "LOCAL_RANK" in environment or any(
                "torchrun" in word or word == "torch.distributed.run" for word in command[:3]
            )
            monitor.children.append(Child(command, dict(environment), is_rank))

    call_before(undo, BaseProcess, "start", process)
    call_before(undo, subprocess.Popen, "__init__", program)
    call_before(undo, os, "system", lambda command: program(None, command))


def _words(command: Any) -> list[str]:
    if isinstance(command, list | tuple):
        return [os.fsdecode(word) for word in command]
    return shlex.split(os.fsdecode(command), posix=os.name == "posix")
