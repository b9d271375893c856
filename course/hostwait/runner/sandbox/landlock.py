"""Limits which files a process can open. The constants are those of linux/landlock.h."""

import os
import stat
import struct
from pathlib import Path

from hostwait.runner.sandbox.paths import Readable
from hostwait.runner.sandbox.syscalls import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE = 1 << 14
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE

# The number of file access rights in each Landlock version. Later rights matter only with sockets.
_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}
_SCOPES = 0b11  # Signals and abstract sockets, from version 6.


def version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(allowed: Readable, folder: Path) -> None:
    known = version()
    everything = (1 << _RIGHTS[min(known, 5)]) - 1
    handled = struct.pack("QQQ", everything, 0, _SCOPES if known >= 6 else 0)
    ruleset = call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in [*allowed.trees, "/proc/self"]:
            _allow(ruleset, path, _EXECUTE | _READ_FILE | _READ_DIR)
        for path in allowed.listings:
            _allow(ruleset, path, _READ_DIR)
        _allow(ruleset, os.devnull, everything & (_READ_FILE | _WRITE_FILE | _TRUNCATE))
        _allow(ruleset, str(folder), everything & ~_MAKE_DEVICES)
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        handle = os.open(path, os.O_PATH)
    except OSError:
        return
    try:
        if not stat.S_ISDIR(os.fstat(handle).st_mode):
            rights &= _FOR_FILES
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
    finally:
        os.close(handle)
