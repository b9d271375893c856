"""Starts workers and talks to them. Each is a fork if that is safe, or else a new interpreter."""

import json
import os
import queue
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from hostwait.errors import UserError
from hostwait.notebooks import files
from hostwait.runner.limits import (
    OUT_OF_MEMORY,
    POLL_SECONDS,
    Limits,
    LimitWatcher,
    WorkerStopped,
    out_of_memory,
    process_tree,
)
from hostwait.runner.outcome import Status
from hostwait.runner.sandbox import signals

_MAX_REPLY_BYTES = 16 * 2**20
_INHERITED = ("PATH", "LANG", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONNOUSERSITE", "USER")
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "MKL_NUM_THREADS": "1",
    "MPLBACKEND": "Agg",
    "NBGRADER_EXECUTION": "autograde",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PIP_NO_INDEX": "1",  # Or `!pip install` would use up the cell's time on retries.
    "PYTHONBREAKPOINT": "0",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}


class Worker:
    """One process that runs one learner's cells."""

    def __init__(self, pid: int, requests: IO[bytes], replies: IO[bytes], end: Callable[[], int]):
        self.pid, self._requests, self._end = pid, requests, end
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._exit_code: int | None = None
        self.watcher: LimitWatcher | None = None
        self.folder: Path | None = None
        self.has_low_rlimit = False  # It inherited a memory limit that is lower than ours.
        # Threads, because Windows cannot wait on a pipe with a timeout.
        self._unsent: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._relay, args=[replies], daemon=True).start()

    def _relay(self, replies: IO[bytes]) -> None:
        with suppress(OSError), replies, self._requests:
            while request := self._unsent.get():
                self._requests.write(request)
                self._requests.flush()
                line = replies.readline(_MAX_REPLY_BYTES)
                while sys.platform == "linux" and signals.deliver(line, self.pid):
                    line = replies.readline(_MAX_REPLY_BYTES)
                self._lines.put(line)
        self._lines.put(b"")

    def ask(self, request: dict[str, Any], is_brief: bool = False) -> dict[str, Any]:
        """Send one step and return the reply. Raise WorkerStopped if none comes within the limits.

        A step that `is_brief` runs no learner's code, so its limits are checked only if it is slow.
        """
        token = secrets.token_hex(16)
        if self.watcher:
            self.watcher.next_cell()
        self._unsent.put(json.dumps({**request, "token": token}).encode() + b"\n")
        line = None
        while line is None:
            with suppress(queue.Empty):
                line = self._lines.get(timeout=POLL_SECONDS)
            if line and is_brief:
                break
            if self.watcher and not self.watcher.poll() and line is None:
                line = b""
        if not line:
            if (code := self.close()) == OUT_OF_MEMORY and self.watcher:
                raise out_of_memory(self.watcher.limits)
            raise WorkerStopped(Status.CRASHED, _describe_exit(code), killed=code == -9)
        # Only a reply that repeats the token proves that the step ran to its end.
        if line.endswith(f'"token": "{token}"}}\n'.encode()):
            with suppress(ValueError, RecursionError):
                return json.loads(line)
        raise WorkerStopped(Status.CRASHED, "interfered with the grader")

    def close(self) -> int:
        if self._exit_code is None:
            self._unsent.put(b"")
            self._exit_code = self._end()
            if self.folder:
                files.remove_tree(self.folder)
        return self._exit_code


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"ended the Python process with exit code {code}"
    return f"crashed the Python process ({signal.strsignal(-code)})"


class Launcher:
    """Creates workers. `private` lists the paths to hide from them, or is None for no sandbox."""

    def __init__(
        self, modules: list[str], slow: list[str], private: list[Path] | None, fork: bool
    ) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="hostwait-")).resolve()
        self._settings = {
            "modules": modules,
            "slow": sorted(set(slow)),
            "private": None if private is None else [*map(str, private), str(self.scratch)],
            "scratch": str(self.scratch),
        }
        self._lock = threading.RLock()
        self._closed = self._server_answered = False
        self._spawned: set[subprocess.Popen[bytes]] = set()
        self._server: subprocess.Popen[bytes] | None = None
        self._forks = fork
        if fork:
            self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with theirs:
                self._server = self._python(theirs.fileno(), subprocess.DEVNULL, serve=True)

    def _python(self, stdin: int, stdout: int, serve: bool) -> subprocess.Popen[bytes]:
        inherited = dict(os.environ)
        if self._settings["private"] is not None:  # The rest may hold the instructor's tokens.
            inherited = {name: inherited[name] for name in _INHERITED if name in inherited}
        paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        home = tempfile.mkdtemp(dir=self.scratch)
        own = {
            "HOME": home,
            "IPYTHONDIR": home,
            "TMPDIR": home,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        settings = json.dumps({**self._settings, "serve": serve})
        with (self.scratch / "errors").open("ab") as errors:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "hostwait.runner.worker.process", settings],
                stdin=stdin,
                stdout=stdout,
                stderr=errors,
                cwd=home,
                env={**inherited, **_ENVIRONMENT, **own},
                start_new_session=True,
            )

    def start(self, support: Mapping[str, Path], limits: Limits) -> Worker:
        """Start a worker in a new folder, which holds copies of the files in `support`."""
        with self._lock:
            if self._closed:
                raise UserError("Grading was stopped.")
            if self._forks and not self._server_answered:
                # Fork only if the server has one thread: other threads' locks would stay locked.
                self._forks, self._server_answered = self._control.recv(64) == b"ready", True
            forks = self._forks
            worker = self._fork() if forks else self._spawn()
        try:
            worker.folder = folder = Path(tempfile.mkdtemp(dir=self.scratch))
            files.copy(support, folder)
            grader = None if forks else os.getpid()
            setup = {"folder": str(folder), "memory_mb": limits.memory_mb, "grader": grader}
            reply = worker.ask(setup)
            worker.has_low_rlimit = bool(reply.get("low_rlimit"))
            if refusal := reply.get("refused"):
                raise UserError(f"The sandbox could not be set up: {refusal}.")
            worker.watcher = LimitWatcher(worker.pid, folder, limits)
        except WorkerStopped:
            raise self._stopped_error() from None
        except BaseException:
            worker.close()
            raise
        return worker

    def _stopped_error(self) -> UserError:
        log = ""
        with suppress(OSError):
            log = (self.scratch / "errors").read_text(errors="replace")[-2000:]
        return UserError(f"The process that runs notebooks stopped. Run the command again.\n{log}")

    def _call(self, request: bytes, pipes: list[int]) -> int:
        with self._lock:
            try:
                socket.send_fds(self._control, [request], pipes)
                return int(self._control.recv(64))
            except (OSError, ValueError):
                raise self._stopped_error() from None

    def _fork(self) -> Worker:
        (its_requests, requests), (replies, its_replies) = os.pipe(), os.pipe()
        try:
            pid = self._call(b"fork", [its_requests, its_replies])
        finally:
            os.close(its_requests)
            os.close(its_replies)
        ends = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        return Worker(pid, *ends, lambda: self._call(b"%d" % pid, []))

    def _spawn(self) -> Worker:
        process = self._python(subprocess.PIPE, subprocess.PIPE, serve=False)
        assert process.stdin and process.stdout
        self._spawned.add(process)
        return Worker(process.pid, process.stdin, process.stdout, lambda: self._kill(process))

    def _kill(self, process: subprocess.Popen[bytes]) -> int:
        if sys.platform == "win32":
            for member in process_tree(process.pid):
                with suppress(psutil.Error):
                    member.kill()
        else:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        self._spawned.discard(process)
        return process.wait()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in list(self._spawned):
                self._kill(process)
            if self._server:
                self._control.close()
                if not self._server_answered:
                    self._server.kill()
                self._server.wait()
        files.remove_tree(self.scratch)
