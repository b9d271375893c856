"""Refuses the system calls that reach outside a process and that Landlock does not cover."""

import ctypes
import errno
import os
import platform
import socket
import struct

from hostwait.runner.sandbox.syscalls import call

# For each architecture: its AUDIT_ARCH code, and its column in the tables of call numbers below.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

Numbers = dict[str, tuple[int, int | None]]

REFUSED: Numbers = {
    # The network, and the sockets of local services.
    "socket": (41, 198),
    "io_uring_setup": (425, 425),
    # Other processes.
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "tkill": (200, 130),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "pidfd_getfd": (438, 438),
    "perf_event_open": (298, 241),
    # Storage that would outlive the process or escape its limits.
    "memfd_create": (319, 279),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "semtimedop": (220, 192),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Kernel features that no answer needs.
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
}

# These report success but do nothing, because ordinary code such as shutil.copy calls them.
IGNORED: Numbers = {
    # Leaving the process group. The grader kills that group to end all of a notebook's processes.
    "setsid": (112, 157),
    "setpgid": (109, 154),
    # Landlock does not guard a file's mode, owner, times or attributes.
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    # Slowing other processes down.
    "setpriority": (141, 140),
    "ioprio_set": (251, 30),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
}

CONDITIONAL: Numbers = {
    "clone": (56, 220),
    "clone3": (435, 435),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "socketpair": (53, 199),
    "prlimit64": (302, 261),
    "kill": (62, 129),
    "tgkill": (234, 131),
    "truncate": (76, 45),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
}

# Calls from this number on are newer than these tables, or belong to the x32 interface.
_FIRST_UNKNOWN = 463

_NEW_NAMESPACES, _CLONE_PARENT = 0x7E020000, 0x8000
# The commands that name a process to be signalled when a file is ready.
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _ERROR = 0x7FFF0000, 0x00050000
_SET_SECCOMP, _FILTER_MODE = 22, 2

Instruction = tuple[int, int, int, int]  # Operation, skip if true, skip if false, operand.


def _return(value: int) -> list[Instruction]:
    return [(_RETURN, 0, 0, value)]


def _only_if(argument: int, values: list[int], mask: int = 0xFFFFFFFF) -> list[Instruction]:
    return [
        (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument),
        (_AND, 0, 0, mask),
        *((_IF_EQUAL, len(values) - at, 0, value) for at, value in enumerate(values)),
        *_return(_ERROR | errno.EPERM),
        *_return(_ALLOW),
    ]


def _unless(argument: int, values: list[int]) -> list[Instruction]:
    *tests, refuse, allow = _only_if(argument, values)
    return [*tests, allow, refuse]


def _rules(landlock: int) -> dict[str, list[Instruction]]:
    rules = {name: _return(_ERROR | errno.EPERM) for name in REFUSED}
    rules |= {name: _return(_ERROR) for name in IGNORED}
    # asyncio needs a connected pair. A datagram socket could be pointed at any other.
    rules["socketpair"] = _only_if(1, [socket.SOCK_STREAM], mask=0xF)
    rules["prlimit64"] = _only_if(0, [0])
    rules["clone"] = _only_if(0, [0], mask=_NEW_NAMESPACES | _CLONE_PARENT)
    # A filter cannot read clone3's flags. If told that clone3 does not exist, libc uses clone.
    rules["clone3"] = _return(_ERROR | errno.ENOSYS)
    if landlock < 6:  # These versions cannot keep signals inside the sandbox.
        rules["kill"] = rules["tgkill"] = _only_if(0, [0, os.getpid()])
        rules["fcntl"] = _unless(1, [_F_SETOWN, _F_SETOWN_EX])
        rules["ioctl"] = _unless(1, [_FIOSETOWN, _SIOCSPGRP])
    if landlock < 3:  # These versions cannot stop truncation without an open for writing.
        writing = [os.O_WRONLY, os.O_RDWR]
        harmless = [os.O_RDONLY, *writing, *(mode | os.O_TRUNC for mode in writing)]
        rules["open"] = _only_if(1, harmless, mask=os.O_ACCMODE | os.O_TRUNC)
        rules["openat"] = _only_if(2, harmless, mask=os.O_ACCMODE | os.O_TRUNC)
        rules["truncate"] = rules["openat2"] = _return(_ERROR | errno.ENOSYS)
    return rules


def restrict(landlock: int) -> None:
    """Install the system call filter. It also blocks what version `landlock` of Landlock cannot."""
    machine, column = MACHINES[platform.machine()]
    program: list[Instruction] = [
        (_LOAD, 0, 0, _MACHINE_AT),
        (_IF_EQUAL, 1, 0, machine),
        *_return(_ERROR | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER_AT),
        (_IF_AT_LEAST, 0, 1, _FIRST_UNKNOWN),
        *_return(_ERROR | errno.ENOSYS),
    ]
    numbers = REFUSED | IGNORED | CONDITIONAL
    for name, rule in _rules(landlock).items():
        if (number := numbers[name][column]) is not None:
            program += [(_IF_EQUAL, 0, len(rule), number), *rule]
    program += _return(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    call("prctl", _SET_SECCOMP, _FILTER_MODE, header, 0, 0)
