"""A process outside the overlay that stops the program before it fills the disk, and cleans up.

It has its own session, so that it outlives an audit that is killed.
"""

import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hostwait.audit.protection.kept import KeptFolder

_INTERVAL_S = 0.05
_GRACE_S = 10  # Between SIGTERM and SIGKILL, for the report.


@contextmanager
def watching(kept: KeptFolder, mounts: int) -> Iterator[None]:
    """Watches the processes in the mount namespace `mounts`, which the block is to join."""
    namespace, audit = os.fstat(mounts), os.getpid()
    if _is_member(audit, namespace):
        raise RuntimeError("The watcher must stay outside the namespace whose processes it stops.")
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.setsid()
            if not os.fork():  # Fork twice, so that the watcher is not a child of the program.
                # While `mounts` is open, no other namespace can get the same number.
                _close_inherited_files(keep={reader, mounts})
                if os.read(reader, 1):
                    _watch(kept, audit, namespace)
                    os.close(mounts)
                    kept.tidy()
        finally:
            os._exit(0)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    try:
        yield
        os.write(writer, b".")
    finally:
        os.close(reader)
        os.close(writer)


def _close_inherited_files(keep: set[int]) -> None:
    """Whoever reads the audit's output must not have to wait for the watcher."""
    os.chdir("/")
    for number in set(map(int, os.listdir("/proc/self/fd"))) - keep:
        if not os.path.isdir(f"/proc/self/fd/{number}"):  # Keep the lock, an open folder.
            with suppress(OSError):
                os.close(number)


def _watch(kept: KeptFolder, audit: int, namespace: os.stat_result) -> None:
    free_at_start = shutil.disk_usage(kept.path).free
    next_measurement, stopped_at = 0.0, None
    while _is_member(audit, namespace) or _members(namespace):
        time.sleep(_INTERVAL_S)
        now, free = time.monotonic(), shutil.disk_usage(kept.path.parent).free
        if stopped_at is not None:
            if now > stopped_at + _GRACE_S or free < free_at_start / 10:
                _signal_all(namespace, signal.SIGKILL)
        elif free < free_at_start / 2 and now > next_measurement:
            if kept.size() > free:  # Otherwise something else is filling the disk.
                with suppress(OSError):
                    kept.disk_full_mark.touch()
                _signal_all(namespace, signal.SIGTERM)
                stopped_at = now
            next_measurement = now + 10 * (time.monotonic() - now)


def _is_member(process: int, namespace: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(f"/proc/{process}/ns/mnt"), namespace)
    except OSError:
        return False


def _members(namespace: os.stat_result) -> list[int]:
    processes = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return [process for process in processes if _is_member(process, namespace)]


def _signal_all(namespace: os.stat_result, number: int) -> None:
    for process in _members(namespace):
        with suppress(OSError):
            os.kill(process, number)
