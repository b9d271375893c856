"""Watches for what a trace cannot show: threads that crash, and work that leaves the process."""

from __future__ import annotations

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
    is_rank: bool  # One of a job's processes, which is there to use a GPU.


class ConcurrencyMonitor:
    def __init__(self) -> None:
        self.crashes: dict[object, Objection] = {}
        self.children: list[Child] = []


@contextmanager
def watching(trace: Trace) -> Iterator[list[Objection]]:
    """For a block whose children are not audited. The list is filled when the block ends."""
    gaps: list[Objection] = []
    with witnessing() as witness:
        yield gaps
    gaps += witness.crashes.values()
    # Beside work on the device, a helper process is taken to be preparing data.
    if any(child.is_rank or not trace.launches for child in witness.children):
        text = (
            "The work may have run in a child process, whose waits were not counted. "
            "Put the limit inside the child, or use `hostwait audit`, which follows children."
        )
        gaps.append(Objection(Reason.UNAUDITED, text))


@contextmanager
def witnessing() -> Iterator[ConcurrencyMonitor]:
    witness = ConcurrencyMonitor()
    with ExitStack() as undo:
        _watch_threads(witness, undo)
        _watch_children(witness, undo)
        yield witness


def describe(error: BaseException) -> tuple[str, Site]:
    """Such as "KeyError: 'x', at train.py:4", and that line: the last that the user wrote."""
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


def before(undo: ExitStack, owner: Any, name: str, notice: Callable[..., object]) -> None:
    """Until `undo` closes, `notice` sees the arguments of each call of `owner.name` first."""
    real = getattr(owner, name)
    is_on = True

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_on:
            notice(*args, **kwargs)
        return real(*args, **kwargs)

    @undo.callback
    def restore() -> None:
        nonlocal is_on
        is_on = False
        if getattr(owner, name) is call:  # Otherwise someone has wrapped it since.
            setattr(owner, name, real)

    call.__wrapped__ = real  # type: ignore[attr-defined]
    setattr(owner, name, call)


def _watch_threads(witness: ConcurrencyMonitor, undo: ExitStack) -> None:
    def crashed(key: object, error: BaseException | None) -> None:
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            what, site = describe(error)
            text = f"A thread failed with {what}. Its remaining waits are unknown."
            witness.crashes[key] = Objection(Reason.CRASH, text, site)

    def uncaught(args: Any) -> None:
        crashed(args.thread, args.exc_value)

    def starting(thread: threading.Thread) -> None:
        # Logging libraries replace the hook, and not all of them call the one before.
        if threading.excepthook not in hooks:
            before(undo, threading, "excepthook", uncaught)
            hooks.append(threading.excepthook)

    def collected(future: Future, timeout: float | None = None) -> None:
        seen.add(future)
        witness.crashes.pop(future, None)

    def failed(future: Future, exception: BaseException | None) -> None:
        # An error that nothing raised only says that a pool has dropped the task, as Inductor's
        # does with its warm-up at exit.
        was_raised = exception is not None and (exception.__traceback__ or exception.__cause__)
        if was_raised or isinstance(exception, BrokenExecutor):
            crashed(future, exception)
        if future in seen:  # Checked afterwards, as another thread may be asking just now.
            witness.crashes.pop(future, None)

    hooks: list[object] = []
    seen: WeakSet[Future] = WeakSet()
    starting(threading.current_thread())
    before(undo, threading.Thread, "start", starting)
    # A pool keeps a task's error in its future, where it is lost unless someone asks.
    before(undo, Future, "set_exception", failed)
    before(undo, Future, "result", collected)
    before(undo, Future, "exception", collected)


def _watch_children(witness: ConcurrencyMonitor, undo: ExitStack) -> None:
    def process(child: BaseProcess) -> None:
        module = getattr(getattr(child, "_target", None), "__module__", None) or ""
        if not module.startswith("torch.utils.data"):
            is_rank = module.startswith("torch.multiprocessing")
            witness.children.append(Child([], dict(os.environ), is_rank))

    def program(*args: Any, **kwargs: Any) -> None:
        try:
            given = _POPEN.bind(*args, **kwargs).arguments
            command = _words(given["args"])
        except (TypeError, ValueError):
            return  # Popen has its own error for that.
        if any("_inductor" in word and "compile_worker" in word for word in command[:2]):
            return  # Inductor's pool compiles kernels, and launches none.
        if any(_PYTHON.fullmatch(os.path.basename(word)) for word in command[:1]):
            environment = os.environ if given.get("env") is None else given["env"]
            is_rank = "LOCAL_RANK" in environment or any(
                "torchrun" in word or word == "torch.distributed.run" for word in command[:3]
            )
            witness.children.append(Child(command, dict(environment), is_rank))

    before(undo, BaseProcess, "start", process)
    before(undo, subprocess.Popen, "__init__", program)
    before(undo, os, "system", lambda command: program(None, command))


def _words(command: Any) -> list[str]:
    if isinstance(command, list | tuple):
        return [os.fsdecode(word) for word in command]
    return shlex.split(os.fsdecode(command), posix=os.name == "posix")
