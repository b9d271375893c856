"""Makes the Linux system calls that Python's standard library lacks, through ctypes."""

import ctypes
import os
import signal
import struct
from functools import cache

_SET_PARENT_DEATH_SIGNAL = 1
_SET_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(_libc(), function)(*wide)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}({arguments[0]!r}): {os.strerror(number)}")
    return result


def die_with_parent() -> None:
    call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def drop_privileges() -> None:
    """Drop all capabilities except CAP_DAC_OVERRIDE (ignore file modes). Landlock still applies.

    Without that one, root could not import from an environment in another user's home.
    """
    call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
    held = (ctypes.c_uint32 * 6)()
    call("capget", header, held)
    kept = held[0] & _CAP_DAC_OVERRIDE
    call("capset", header, (ctypes.c_uint32 * 6)(kept, kept, 0, 0, 0, 0))
