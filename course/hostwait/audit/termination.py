"""SIGTERM under an audit: a report is left first, and the process still ends.

The default action never fails, but a Python handler can miss its turn. It runs on the main thread
between bytecodes, so it stays due for ever if that thread is just going to sleep on a lock, or is
in native code. And Python forgets a signal that reaches a child straight after its fork. Whoever
then joins the child, as a pool does, would hang.
"""

from __future__ import annotations

import _thread
import atexit
import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import _exit  # The real one: the audit wraps `os._exit`.
from signal import SIG_DFL, SIGTERM

from hostwait import forks

_PATIENCE_S = 5  # For a main thread to come back from native code.
_REPEAT_S = 0.05

_action: Callable[[], None] | None = None  # What `_handle` does in this process.
_is_awake = False  # Whether the main thread has run a handler since it was last woken.
_forking = threading.local()


class Terminated(BaseException):
    """SIGTERM arrived, as when a CI job or a scheduler runs out of time."""


@contextmanager
def raising() -> Iterator[None]:
    """In the block, SIGTERM raises `Terminated`, and so does SIGHUP unless it is ignored."""
    global _action

    def stop() -> None:
        raise Terminated

    process, earlier, _action = os.getpid(), _action, stop
    saved = {SIGTERM: signal.signal(SIGTERM, _handle)}
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is SIG_DFL:
        saved[signal.SIGHUP] = signal.signal(signal.SIGHUP, _handle)
    try:
        yield
    finally:
        if os.getpid() == process:
            _action = earlier
            with suppress(ValueError):  # os._exit may end the run from another thread.
                for number, handler in saved.items():
                    signal.signal(number, handler)


class SigtermHandler:
    """Stands in for the default action in a child: `last_words` runs, and then the child dies."""

    def __init__(self, last_words: Callable[[], None]) -> None:
        self._last_words = last_words
        self._status: int | None = None
        self._is_due = self._is_held = False
        self._wakeup: int | None = None

    def arm(self) -> None:
        """A handler of the program's own stays, and reaches this one if it calls the one before."""
        global _action
        _action = self._end
        if signal.getsignal(SIGTERM) in (SIG_DFL, _handle):
            self._install()

    def exit_with(self, status: int) -> None:
        """Takes the place of a handler in native code that exits with `status`."""
        self._status = status
        self._install()
        # As it shuts down, Python would put back the default action, and not that handler.
        atexit.register(signal.signal, SIGTERM, signal.SIG_IGN)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A signal that comes during the block takes effect after it."""
        was_held, self._is_held = self._is_held, True
        try:
            yield
        finally:
            self._is_held = was_held
            if self._is_due and not was_held:
                self._die()

    def _end(self) -> None:
        with self.held():
            self._is_due = True
            self._last_words()

    def _die(self) -> None:
        if self._status is not None:
            _exit(self._status)
        # `signal.signal` works on the main thread only.
        ctypes.pythonapi.PyOS_setsig(SIGTERM, None)
        os.kill(os.getpid(), SIGTERM)

    def _install(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        signal.signal(SIGTERM, _handle)
        if not hasattr(signal, "pthread_kill"):  # Windows ends a child without a signal.
            return
        if signal.getsignal(signal.SIGURG) is SIG_DFL:  # Which is to ignore it.
            signal.signal(signal.SIGURG, _wake)
        if self._wakeup is None:
            reader, self._wakeup = os.pipe()
            os.set_blocking(self._wakeup, False)
            # Not of `threading`, so that the program neither counts it nor waits for it.
            _thread.start_new_thread(self._watch, (reader, threading.get_ident()))
        taken = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        if taken not in (-1, self._wakeup):  # By the program's event loop.
            signal.set_wakeup_fd(taken)

    def _watch(self, reader: int, main_thread: int) -> None:
        """Python writes each signal's number to the pipe as it arrives, handled or not."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(OSError):
            while numbers := os.read(reader, 64):
                if SIGTERM in numbers:
                    self._insist(main_thread)
        # The program has closed every descriptor, and may give this one's number to a file.
        ctypes.pythonapi.PySignal_SetWakeupFd(-1)

    def _insist(self, main_thread: int) -> None:
        """Wakes the main thread until it has run the handlers that are due.

        Not with SIGTERM again: a handler of the program's may have had it, and put ours back.
        """
        global _is_awake
        deadline, _is_awake = time.monotonic() + _PATIENCE_S, False
        while not (_is_awake or self._is_due) and self._is_in_charge():
            if time.monotonic() > deadline:
                self._die()  # With no last words, so the parent reports the child as unaudited.
            signal.pthread_kill(main_thread, signal.SIGURG)
            time.sleep(_REPEAT_S)

    def _is_in_charge(self) -> bool:
        handlers = signal.getsignal(SIGTERM), signal.getsignal(signal.SIGURG)
        return handlers == (_handle, _wake) and _action == self._end


def across_forks(in_child: Callable[[], object]) -> None:
    """Calls `in_child` after each fork. A SIGTERM for the child waits until it has returned."""

    def block() -> None:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM]) if _action else None

    def unblock() -> None:
        if (mask := getattr(_forking, "mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def begin() -> None:
        inherited = _action
        try:
            if inherited:
                signal.set_wakeup_fd(-1)  # The pipe is the parent's.
            in_child()
            if inherited and _action is inherited:  # The child has nothing to report to.
                SigtermHandler(lambda: None).arm()
        finally:
            unblock()

    forks.around(block, unblock, begin)


def _handle(number: int, frame: object) -> None:
    if _action:
        _action()


def _wake(number: int, frame: object) -> None:
    global _is_awake
    _is_awake = True
