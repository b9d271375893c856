"""Builds a view of the whole file system in which every change goes to one folder.

An overlay mount covers one file system, so each mount gets its own. An ordinary user may not
overlay a folder that has a mount below it. Such a folder is rebuilt from its entries, and each of
its subfolders gets an overlay. Whatever cannot be overlaid is made read-only.
"""

import os
import shutil
import socket
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from hostwait.audit.protection import linux

_ROOT = Path("/")
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"))
_SYSTEM_MOUNTS = (Path("/dev"), Path("/run"))  # Devices and sockets do not work through an overlay.
_KERNEL_TYPES = {"devpts", "mqueue", "hugetlbfs", "autofs", "proc", "sysfs", "rpc_pipefs"}
_NOT_SEARCHED = {*_KERNEL_FOLDERS, *map(Path, ("/dev", "/usr", "/etc", "/snap", "/nix"))}
_SEARCH_DEPTH = 4
_SEARCH_SECONDS = 0.5
_MAX_COPIED = 256 << 20  # Bytes. The copies are held in memory.


def build(
    changes: Path, work: Path, hidden: Path, shared: Iterable[Path], named: list[Path]
) -> list[int]:
    """Returns the namespaces to `linux.join`. In them, a change to /a/b goes to `changes`/a/b.

    The folder `hidden` is not visible there, and the folders in `shared` are the real ones.
    `named` has the paths that the program is most likely to use, with the working folder first.

    A child process makes every mount. If it fails halfway, its mounts end with it, so the caller
    can remove `work` without reaching real files through them. OSError then says what failed.
    """
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        try:
            socket.send_fds(theirs, [b"."], _mount_all(changes, work, hidden, shared, named))
        except Exception as error:
            theirs.send((getattr(error, "strerror", "") or repr(error)).encode())
        finally:
            os._exit(0)
    theirs.close()
    with ours:
        error_text, namespaces, _, _ = socket.recv_fds(ours, 1024, 2)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    if not namespaces:
        raise OSError(0, error_text.decode(errors="replace") or "the attempt was killed")
    return namespaces


def _mount_all(
    changes: Path, work: Path, hidden: Path, shared: Iterable[Path], named: list[Path]
) -> list[int]:
    # Search now, while the real owners are still visible. This also triggers automounts.
    foreign = [] if os.geteuid() == 0 else list(_needing_a_new_owner(named))
    kinds = ("mnt", "user") if linux.enter_mount_namespace() else ("mnt",)
    namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in kinds]
    _try_small_overlay(work / "trial")
    view = _View(changes, work, hidden, named, foreign)
    view.cover(_ROOT)
    for folder in shared:
        linux.bind(folder, inside(view.root, folder))
    linux.change_root(view.root)
    return namespaces


def _try_small_overlay(folder: Path) -> None:
    """Some file systems accept the mount, and then cannot record that a folder was replaced."""
    lower, upper = folder / "lower", folder / "upper"
    (lower / "old").mkdir(parents=True)
    upper.mkdir()
    linux.mount_overlay([lower], upper, folder / "work", lower)
    (lower / "old").rmdir()
    (lower / "old").mkdir()
    linux.unmount(lower)


def inside(folder: Path, path: Path) -> Path:
    """Where the absolute `path` is in a copy of the file system at `folder`."""
    return folder.joinpath(*path.parts[1:])


def mirror_folder(real: Path, copy: Path) -> None:
    """Makes `copy` and its missing parents, each with the access that the real one gives us."""
    if copy.is_dir():
        return
    mirror_folder(real.parent, copy.parent)
    copy.mkdir()
    with suppress(OSError):
        status = real.stat()
        rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(real, right))
        copy.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXU | rights << 6)
        os.chown(copy, status.st_uid, status.st_gid)  # This works only for root.


class _View:
    def __init__(
        self, changes: Path, work: Path, hidden: Path, named: list[Path], foreign: list[Path]
    ) -> None:
        self._mounts = linux.mount_table()
        self._changes, self._work = changes, work
        self._named = named
        self._numbers = count()
        self._bytes_left = _MAX_COPIED
        scratch = work / "scratch"
        scratch.mkdir()
        linux.mount("tmpfs", scratch, "tmpfs")
        self.root = scratch / "root"
        self.root.mkdir()
        # A layer between the real files and the changes, for what we add to the view ourselves.
        self._added = scratch / "added"
        self._added.mkdir()
        mirror_folder(hidden.parent, inside(self._added, hidden.parent))
        os.mknod(inside(self._added, hidden), stat.S_IFCHR, 0)  # A whiteout, which hides it.
        self._hidden = hidden
        for path in foreign:
            if not path.is_relative_to(hidden):
                self._add(path)
        # Create these first: a mounted overlay does not notice new folders in its upper layer.
        for point in self._mounts:
            if set(_KERNEL_FOLDERS).isdisjoint((point, *point.parents)) and os.path.isdir(point):
                mirror_folder(point, inside(changes, point))

    def cover(self, path: Path) -> None:
        target = inside(self.root, path)
        try:
            mode, flags = path.stat().st_mode, os.statvfs(path).f_flag
            target.stat()
        except OSError:
            return  # The program cannot reach it either.
        below = [point for point in self._mounts if path in point.parents]
        if path in _KERNEL_FOLDERS:
            linux.bind(path, target)
            return
        is_system = path in _SYSTEM_MOUNTS and path in self._mounts
        if is_system or flags & os.ST_RDONLY or self._mounts.get(path) in _KERNEL_TYPES:
            linux.bind(path, target)
        elif not stat.S_ISDIR(mode):
            linux.bind(path, target, read_only=stat.S_ISREG(mode))
        elif not self._try_overlay(path):
            if below:
                self._rebuild(path, below)
                return
            linux.bind(path, target, read_only=True)
        for point in below:
            if set(below).isdisjoint(point.parents):
                self.cover(point)

    def _try_overlay(self, path: Path) -> bool:
        added = inside(self._added, path)
        try:
            self._overlay(path, [added, path] if added.is_dir() else [path])
        except OSError:
            return False
        return True

    def _overlay(self, path: Path, lowers: list[Path]) -> None:
        upper, work = inside(self._changes, path), self._work / str(next(self._numbers))
        mirror_folder(path, upper)
        linux.mount_overlay(lowers, upper, work, inside(self.root, path))

    def _rebuild(self, folder: Path, below: list[Path]) -> None:
        try:
            entries = set(folder.iterdir())
        except PermissionError:  # It can be entered but not listed, as /home often can.
            known = (path for end in (*below, *self._named) for path in (end, *end.parents))
            entries = {path for path in known if path.parent == folder and path != folder}
        self._add(folder)
        to_cover = []
        for entry in sorted(entries - {self._hidden}):
            if os.path.isdir(entry) and not os.path.islink(entry):
                self._add(entry)
                to_cover.append(entry)
            elif os.path.lexists(entry) and not self._add(entry):
                inside(self._added, entry).touch()
                to_cover.append(entry)
        self._overlay(folder, [inside(self._added, folder)])
        for entry in to_cover:
            self.cover(entry)

    def _add(self, path: Path) -> bool:
        """Puts a copy that we own in the added layer. Returns False for a file that gets none."""
        copy = inside(self._added, path)
        if os.path.lexists(copy):
            return True
        try:
            status = path.lstat()
            mirror_folder(path.parent, copy.parent)
            if stat.S_ISDIR(status.st_mode):
                mirror_folder(path, copy)
            elif stat.S_ISLNK(status.st_mode):
                copy.symlink_to(path.readlink())
            elif path.is_file() and status.st_size <= self._bytes_left and os.access(path, os.W_OK):
                self._bytes_left -= status.st_size
                shutil.copy2(path, copy)
        except OSError:
            with suppress(OSError):
                copy.unlink()
        return os.path.lexists(copy)


def _needing_a_new_owner(named: list[Path]) -> Iterator[Path]:
    """Writable folders, and files in the working folder, that an overlay could not copy.

    To change a file, an overlay copies it and its parent folders with their owners. In a user
    namespace that fails with EOVERFLOW for any other user or group, even for root's /var/tmp.
    """
    yield from (path for path in named if os.path.isdir(path))
    yield from (path.parent for path in named if os.path.isfile(path))
    yield from _search(named[0], is_working_folder=True)
    yield from _search(_ROOT, is_working_folder=False)


def _search(top: Path, is_working_folder: bool) -> Iterator[Path]:
    ours = os.geteuid(), os.getegid()
    deadline = time.monotonic() + _SEARCH_SECONDS
    queue = deque([(top, 1)])
    while queue and time.monotonic() < deadline:
        folder, depth = queue.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    return
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.is_symlink() or not (is_folder or is_working_folder):
                    continue
                path = Path(entry.path)
                with suppress(OSError):
                    status = entry.stat()
                    is_foreign = (status.st_uid, status.st_gid) != ours
                    if (is_foreign or not is_working_folder) and os.access(path, os.W_OK):
                        yield path
                    descend = is_folder and (is_foreign or is_working_folder)
                    if descend and depth < _SEARCH_DEPTH and path not in _NOT_SEARCHED:
                        queue.append((path, depth + 1))
