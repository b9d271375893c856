"""Lets a notebook signal its own children where Landlock cannot keep signals inside the sandbox.

seccomp refuses signals to all other processes, even children, so the worker asks the grader.
"""

import os
import re
import signal
from contextlib import suppress

_REQUEST = re.compile(rb"signal (\d{1,9}) (\d{1,2})\n")


def relay_through(pipe: int) -> None:
    """In a worker: patch os.kill, which subprocess uses, to ask the grader when it is refused."""
    direct = os.kill

    def kill(pid: int, number: int, /) -> None:
        try:
            direct(pid, number)
        except PermissionError:
            if pid <= 0 or os.getpgid(pid) != os.getpgid(0) or not 0 <= number < signal.NSIG:
                raise
            os.write(pipe, b"signal %d %d\n" % (pid, number))

    os.kill = kill


def deliver(line: bytes, group: int) -> bool:
    """In the grader: return whether `line` requests a signal, and send it if it is for `group`."""
    if request := _REQUEST.fullmatch(line):
        pid, number = map(int, request.groups())
        with suppress(OSError):
            if pid and os.getpgid(pid) == group:
                os.kill(pid, number)
    return request is not None
