"""The limits on one notebook, and the watch that the grader keeps on them."""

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
    seconds: float = 20.0  # For each cell, spent computing or asleep but not queueing for a core.
    memory_mb: int = 2048  # Beyond what the lesson's libraries take.


class WorkerStopped(Exception):
    """The process ended, or had to be ended. `what` completes "It ...", in the past tense."""

    def __init__(
        self, status: Status, what: str, *, memory: bool = False, killed: bool = False
    ) -> None:
        super().__init__(what)
        self.status, self.what = status, what
        self.memory = memory  # It asked for more than it could have.
        self.killed = killed  # As the system kills a process when all memory is in use.


def out_of_memory(limits: Limits) -> WorkerStopped:
    return WorkerStopped(
        Status.CRASHED, f"needed more than {limits.memory_mb:,} MB of memory", memory=True
    )


def shortage(folder: Path | None, is_cramped: bool, stop: WorkerStopped | None) -> str:
    """What the grader's own machine lacks, just after something has failed on it."""
    with suppress(OSError):
        if folder and shutil.disk_usage(folder.parent).free < _LOW_DISK_MB << 20:
            return FULL_DISK
    if stop and stop.killed:
        return "The notebook's process was killed, as happens when the grader runs out of memory."
    if stop and stop.memory:
        is_low = psutil.virtual_memory().available < _LOW_MEMORY_MB << 20
        if is_cramped or is_low:
            return "The grader had less memory to give than a notebook is allowed."
    return ""


def set_rlimits(memory_mb: int) -> bool:
    """Have the system enforce on this process what it can, between the grader's looks.

    Returns whether the process has inherited a tighter limit on its memory than this one.
    """
    if sys.platform == "win32":
        return False
    import resource

    wanted = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: MAX_DISK_MB << 20}
    is_cramped = False
    if sys.platform == "linux":
        held = psutil.Process().memory_info()
        wanted[resource.RLIMIT_DATA] = held.data + (memory_mb << 20)
        is_cramped = any(
            0 <= resource.getrlimit(kind)[which] < used + (memory_mb << 20)
            for kind, which, used in [
                (resource.RLIMIT_DATA, 1, held.data),
                (resource.RLIMIT_AS, 0, held.vms),
            ]
        )
    for kind, most in wanted.items():
        already = resource.getrlimit(kind)[1]
        most = most if already == resource.RLIM_INFINITY else min(most, already)
        resource.setrlimit(kind, (most, most))
    return is_cramped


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
        self.spent = 0.0  # On the current cell.
        self.cpu: dict[int, float] = {}
        self.looked = time.monotonic()
        self.given = _contents(folder, (sys.maxsize, sys.maxsize))  # Not the notebook's doing.
        self.allowance = self._measure(process_tree(pid))[1] + (limits.memory_mb << 20)

    def next_cell(self) -> None:
        self.spent, self.looked = 0.0, time.monotonic()

    def look(self) -> bool:
        """Whether the worker is alive. Raises Stopped if it has passed a limit."""
        processes = process_tree(self.pid)
        if len(processes) > MAX_PROCESSES:
            raise WorkerStopped(Status.CRASHED, f"started more than {MAX_PROCESSES} processes")
        used, memory, states = self._measure(processes)
        now, then = time.monotonic(), self.looked
        self.looked = now
        # Time spent waiting for a core or the disk is the machine's doing, not the learner's.
        held_up = {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP} & set(states.values())
        asleep = not held_up if sys.platform == "linux" else not used
        self.spent += max(used, min(now - then, 2 * POLL_SECONDS) if asleep else 0)
        if memory > self.allowance and _unshared(processes) > self.allowance:
            raise out_of_memory(self.limits)
        most = (self.given[0] + (MAX_DISK_MB << 20) - 1, self.given[1] + MAX_ENTRIES)
        size, count = _contents(self.folder, most)
        if size > most[0] or count > most[1]:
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


def _unshared(processes: list[psutil.Process]) -> int:
    """Forked processes share most of their pages. Counting them once is slow, so it is rare."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            try:
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
            except psutil.AccessDenied:
                total += process.memory_info().rss
    return total


def _contents(folder: Path, most: tuple[int, int]) -> tuple[int, int]:
    """A folder's bytes and entries, counted until either is past its `most`."""
    size, count, pending = 0, 0, [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                count += 1
                size += entry.stat(follow_symlinks=False).st_size
                if size > most[0] or count > most[1]:
                    return size, count
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return size, count
