"""The Linux system calls for namespaces and mounts, which Python 3.11 does not offer."""

import ctypes
import os
import re
from pathlib import Path

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 32, 4096, 16384, 1 << 18
_MNT_DETACH = 2
_CAPABILITY_VERSION = 0x20080522

_may_mount: int | None = None  # The process that has made a mount namespace of its own.


def _call(function: str, *args: object) -> None:
    encoded = (os.fsencode(arg) if isinstance(arg, str | Path) else arg for arg in args)
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*encoded):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def enter_mount_namespace() -> bool:
    """Gives this process mounts of its own. Returns whether it needed a user namespace too."""
    global _may_mount
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _CLONE_NEWNS)
        is_unprivileged = False
    except PermissionError:
        _call("unshare", _CLONE_NEWNS | _CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        is_unprivileged = True
    # From here on, no mount or unmount propagates to the namespace that we came from.
    _call("mount", "none", "/", "", ctypes.c_ulong(_MS_REC | _MS_PRIVATE), "")
    _may_mount = os.getpid()
    return is_unprivileged


def join(mounts: int, users: int | None = None) -> None:
    """Moves this process into the namespaces that the descriptors name. It must have one thread."""
    folder = os.getcwd()
    if users is not None:
        _call("setns", users, _CLONE_NEWUSER)
    try:
        _call("setns", mounts, _CLONE_NEWNS)
    finally:
        # A user namespace grants every capability, and the program needs its usual permissions.
        if users is not None and os.geteuid():
            _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    os.chdir(folder)


def _require_own_namespace() -> None:
    if _may_mount != os.getpid():
        raise RuntimeError("Only a process that made its own mount namespace may change mounts.")


def mount(
    source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = ""
) -> None:
    _require_own_namespace()
    _call("mount", source, target, kind, ctypes.c_ulong(flags), options)


def unmount(target: str | Path) -> None:
    _require_own_namespace()
    _call("umount2", target, _MNT_DETACH)


def bind(source: Path, target: Path, read_only: bool = False) -> None:
    mount(source, target, flags=_MS_BIND | _MS_REC)
    if read_only:
        # A user namespace may not clear these flags, so the remount has to repeat them.
        locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        mount("none", target, flags=_MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked)


def mount_overlay(lowers: list[Path], upper: Path, work: Path, target: Path) -> None:
    """Shows `lowers` at `target`, the first on top. Every change goes to `upper`."""
    work.mkdir(parents=True)
    # By descriptor, because a comma or a colon in a path would end the option.
    opened = [os.open(path, os.O_PATH) for path in (upper, work, *lowers)]
    first, second, *rest = (f"/proc/self/fd/{number}" for number in opened)
    # Without `volatile`, each unmount would flush the whole disk.
    options = f"upperdir={first},workdir={second},lowerdir={':'.join(rest)},index=off,volatile"
    # Only the real root may use `redirect_dir`, which lets a folder be renamed.
    is_real_root = Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
    options += ",redirect_dir=on,metacopy=off" if is_real_root else ",userxattr"
    try:
        mount("overlay", target, "overlay", options=options)
    finally:
        for number in opened:
            os.close(number)


def change_root(root: Path) -> None:
    """Makes `root` the root folder, and unmounts the old one."""
    _require_own_namespace()
    folder = os.getcwd()
    os.chdir(root)
    _call("pivot_root", ".", ".")
    unmount(".")
    os.chdir(folder)


def mount_table() -> dict[Path, str]:
    """The type of the file system at each mount point."""
    table = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
        table[Path(os.fsdecode(point))] = fields[fields.index(b"-", 6) + 1].decode()
    return table
