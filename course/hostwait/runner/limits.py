"""Defines and enforces a notebook's limits on time, memory, processes and disk space."""

import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from hostwait.runner.diagnosis import FULL_DISK
from hostwait.runner.outcome import Status

MAX_PROCESSES = 16
MAX_DISK_MB = 256
MAX_ENTRIES = 5_000
POLL_SECONDS = 0.1
OUT_OF_MEMORY = 112  # A worker's exit code.
_LOW_DISK_MB = 8
_LOW_MEMORY_MB = 128


@dataclass(frozen=True)
class Limits:
    seconds: float = 20.0  # Per cell. Computing and sleeping count, waiting for a core does not.
    memory_mb: int = 2048  # In addition to the memory that the lesson's libraries use.


class WorkerStopped(Exception):
    """The worker exited or was killed. `what` completes the sentence "It ...", and says why."""

    def __init__(
        self, status: Status, what: str, *, memory: bool = False, killed: bool = False
    ) -> None:
        super().__init__(what)
        self.status, self.what = status, what
        self.memory = memory  # It ran out of memory.
        self.killed = killed  # By SIGKILL, which the system sends when it runs out of memory.


def out_of_memory(limits: Limits) -> WorkerStopped:
    return WorkerStopped(
        Status.CRASHED, f"needed more than {limits.memory_mb:,} MB of memory", memory=True
    )


def shortage(folder: Path | None, has_low_rlimit: bool, stop: WorkerStopped | None) -> str:
    """After a failure, say whether the grader's machine is low on disk or memory. "" if not."""
    with suppress(OSError):
        if folder and shutil.disk_usage(folder.parent).free < _LOW_DISK_MB << 20:
            return FULL_DISK
    if stop and stop.killed:
        return "The notebook's process was killed, as happens when the grader runs out of memory."
    if stop and stop.memory:
        is_low = psutil.virtual_memory().available < _LOW_MEMORY_MB << 20
        if has_low_rlimit or is_low:
            return "The grader had less memory to give than a notebook is allowed."
    return ""


def set_rlimits(memory_mb: int) -> bool:
    """Set this process's resource limits, which hold even between the grader's polls.

    Returns whether the process inherited a memory limit that is lower than `memory_mb`.
    """
    if sys.platform == "win32":
        return False
    import resource

    wanted = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: MAX_DISK_MB << 20}
    has_low_rlimit = False
    if sys.platform == "linux":
        usage = psutil.Process().memory_info()
        wanted[resource.RLIMIT_DATA] = usage.data + (memory_mb << 20)
        has_low_rlimit = any(
            0 <= resource.getrlimit(kind)[which] < used + (memory_mb << 20)
            for kind, which, used in [
                (resource.RLIMIT_DATA, 1, usage.data),
                (resource.RLIMIT_AS, 0, usage.vms),
            ]
        )
    for kind, limit in wanted.items():
        hard_limit = resource.getrlimit(kind)[1]
        limit = limit if hard_limit == resource.RLIM_INFINITY else min(limit, hard_limit)
        resource.setrlimit(kind, (limit, limit))
    return has_low_rlimit


def process_tree(pid: int) -> list[psutil.Process]:
    """A worker and every process that it has started."""
    if sys.platform == "win32":
        with suppress(psutil.Error):
            return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        return []
    found = []
    for other in psutil.pids():
        try:
            if os.getpgid(other) == pid:
                found.append(psutil.Process(other))
        except (OSError, psutil.Error):
            continue
    return found


class LimitWatcher:
    """Measures a worker from outside, where its code cannot interfere."""

    def __init__(self, pid: int, folder: Path, limits: Limits) -> None:
        self.pid, self.folder, self.limits = pid, folder, limits
        self.spent = 0.0  # Seconds used by the current cell.
        self.cpu: dict[int, float] = {}
        self.last_poll = time.monotonic()
        self.initial = _disk_usage(folder, (sys.maxsize, sys.maxsize))  # Not counted as written.
        self.max_memory = self._measure(process_tree(pid))[1] + (limits.memory_mb << 20)

    def next_cell(self) -> None:
        self.spent, self.last_poll = 0.0, time.monotonic()

    def poll(self) -> bool:
        """Measure the worker and return whether it is alive. Raise WorkerStopped past a limit."""
        processes = process_tree(self.pid)
        if len(processes) > MAX_PROCESSES:
            raise WorkerStopped(Status.CRASHED, f"started more than {MAX_PROCESSES} processes")
        used, memory, states = self._measure(processes)
        now, then = time.monotonic(), self.last_poll
        self.last_poll = now
        # Time spent waiting for a core or the disk does not count against the learner.
        busy = {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP} & set(states.values())
        asleep = not busy if sys.platform == "linux" else not used
        self.spent += max(used, min(now - then, 2 * POLL_SECONDS) if asleep else 0)
        if memory > self.max_memory and _total_pss(processes) > self.max_memory:
            raise out_of_memory(self.limits)
        limit = (self.initial[0] + (MAX_DISK_MB << 20) - 1, self.initial[1] + MAX_ENTRIES)
        size, count = _disk_usage(self.folder, limit)
        if size > limit[0] or count > limit[1]:
            raise WorkerStopped(
                Status.CRASHED, f"wrote over {MAX_DISK_MB} MB or {MAX_ENTRIES:,} files"
            )
        if self.spent > self.limits.seconds:
            raise WorkerStopped(
                Status.TIMEOUT, f"ran for more than {self.limits.seconds:g} seconds"
            )
        return states.get(self.pid, psutil.STATUS_ZOMBIE) != psutil.STATUS_ZOMBIE

    def _measure(self, processes: list[psutil.Process]) -> tuple[float, int, dict[int, str]]:
        used, memory, states, cpu = 0.0, 0, {}, {}
        for process in processes:
            with suppress(psutil.Error), process.oneshot():
                cpu[process.pid] = sum(process.cpu_times()[:4])
                used += max(cpu[process.pid] - self.cpu.get(process.pid, 0), 0)
                states[process.pid] = process.status()
                memory += process.memory_info().rss
        self.cpu = cpu
        return used, memory, states


def _total_pss(processes: list[psutil.Process]) -> int:
    """Total memory, with shared pages counted once. This is slow, so it is rarely called."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            try:
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
            except psutil.AccessDenied:
                total += process.memory_info().rss
    return total


def _disk_usage(folder: Path, limit: tuple[int, int]) -> tuple[int, int]:
    """Count a folder's bytes and entries. Stop when either exceeds its value in `limit`."""
    size, count, pending = 0, 0, [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                count += 1
                size += entry.stat(follow_symlinks=False).st_size
                if size > limit[0] or count > limit[1]:
                    return size, count
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return size, count
