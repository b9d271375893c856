"""Handles SIGTERM during an audit: the process saves its results first, and then always exits.

The default action always ends a process, but a Python handler may never run. It runs on the main
thread between bytecodes, so it stays pending if that thread is about to block on a lock or is in
native code. Python also drops a signal that reaches a child just after the fork. A process that
then joins the child, as a pool does, would hang.
"""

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

_NATIVE_CODE_TIMEOUT_S = 5  # How long to wait for the main thread to leave native code.
_WAKE_INTERVAL_S = 0.05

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
    """Replaces SIGTERM's default action in a child: calls `before_exit`, then ends the child."""

    def __init__(self, before_exit: Callable[[], None]) -> None:
        self._before_exit = before_exit
        self._status: int | None = None
        self._is_pending = self._is_deferred = False
        self._wakeup: int | None = None

    def arm(self) -> None:
        """Activates this handler. If the program has its own, that stays and may chain to this."""
        global _action
        _action = self._end
        if signal.getsignal(SIGTERM) in (SIG_DFL, _handle):
            self._install()

    def exit_with(self, status: int) -> None:
        """Replaces a handler in native code that exits with `status`."""
        self._status = status
        self._install()
        # At shutdown, Python would restore the default action instead of the native handler.
        atexit.register(signal.signal, SIGTERM, signal.SIG_IGN)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A signal that comes during the block takes effect after it."""
        was_deferred, self._is_deferred = self._is_deferred, True
        try:
            yield
        finally:
            self._is_deferred = was_deferred
            if self._is_pending and not was_deferred:
                self._terminate()

    def _end(self) -> None:
        with self.deferred():
            self._is_pending = True
            self._before_exit()

    def _terminate(self) -> None:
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
        if signal.getsignal(signal.SIGURG) is SIG_DFL:  # By default, SIGURG is ignored.
            signal.signal(signal.SIGURG, _wake)
        if self._wakeup is None:
            reader, self._wakeup = os.pipe()
            os.set_blocking(self._wakeup, False)
            # A `threading` thread would be visible to the program, which might count or join it.
            _thread.start_new_thread(self._watch, (reader, threading.get_ident()))
        previous_fd = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        if previous_fd not in (-1, self._wakeup):  # The program's event loop had set it.
            signal.set_wakeup_fd(previous_fd)

    def _watch(self, reader: int, main_thread: int) -> None:
        """Python writes each signal's number to the pipe as it arrives, handled or not."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(OSError):
            while numbers := os.read(reader, 64):
                if SIGTERM in numbers:
                    self._wake_main_thread(main_thread)
        # The program has closed every descriptor, and may give this one's number to a file.
        ctypes.pythonapi.PySignal_SetWakeupFd(-1)

    def _wake_main_thread(self, main_thread: int) -> None:
        """Wakes the main thread until it has run the pending signal handlers.

        It sends SIGURG, not SIGTERM: the program may have handled SIGTERM and restored our handler.
        """
        global _is_awake
        deadline, _is_awake = time.monotonic() + _NATIVE_CODE_TIMEOUT_S, False
        while not (_is_awake or self._is_pending) and self._is_installed():
            if time.monotonic() > deadline:
                self._terminate()  # Nothing is saved, so the child is reported as unaudited.
            signal.pthread_kill(main_thread, signal.SIGURG)
            time.sleep(_WAKE_INTERVAL_S)

    def _is_installed(self) -> bool:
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
            if inherited and _action is inherited:  # `in_child` set no handler of its own.
                SigtermHandler(lambda: None).arm()
        finally:
            unblock()

    forks.register_hooks(block, unblock, begin)


def _handle(number: int, frame: object) -> None:
    if _action:
        _action()


def _wake(number: int, frame: object) -> None:
    global _is_awake
    _is_awake = True
