"""The fallback without an overlay: stops the program before it changes a pre-existing file.

It checks Python's audit events (`sys.addaudithook`), and known native writers and shell commands.
The processes of one audit share a folder, in which they list the files that they have created.
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, reduce, wraps
from typing import Any

from ...imports import when_imported
from . import commands

CREATED, STOPPED, TEMPORARY = "created", "stopped", "temporary"  # Files in the shared folder.

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each audit event, the argument positions of each path and of that path's `dir_fd`.
_CHANGES: dict[str, list[tuple[int, int | None]]] = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.truncate": [(0, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.utime": [(0, 3)],
    "shutil.rmtree": [(0, 1)],
    "_winapi.CopyFile2": [(1, None)],
}
_CREATIONS = {"os.mkdir": [(0, 2)], "os.symlink": [(1, 2)], "os.link": [(1, 3)]}
_ON_THE_LINK_ITSELF = {"os.remove", "os.rename", *_CREATIONS}
# Each row has the module, the function, and the position and name of its path argument.
_NATIVE_WRITERS = [
    ("torch.serialization", "torch._C.ScriptModule.save", 1, "filename"),
    ("torch.serialization", "torch._C.ScriptFunction.save", 1, "filename"),
    ("torch.serialization", "torch._C.PyTorchFileWriter.__init__", 1, "file_name"),
    ("safetensors", "serialize_file", 1, "filename"),
    ("pyarrow.parquet", "ParquetWriter.__init__", 1, "where"),
    ("pyarrow.feather", "write_feather", 1, "dest"),
    ("pyarrow.csv", "write_csv", 1, "output_file"),
    ("cv2", "imwrite", 0, "filename"),
]
_SQL_WRITE = re.compile(r"(CREATE|DROP|ALTER)_(?!TEMP)\w+|INSERT|UPDATE|DELETE")
_HUB_REPOSITORY = re.compile(r"[\\/](models|datasets)--[^\\/]+[\\/]")
_DOWNLOAD_BOOKKEEPING = re.compile(r"[\\/](refs|\.no_exist)[\\/]|\.incomplete$|trusted_list$")
_LOCK_LIMIT = 100  # Bytes. A lock file holds nothing or a process id, unlike poetry.lock.


class FileChangeRefused(BaseException):
    """The program was about to change a file of the user's."""


def is_download(path: str) -> bool:
    """Whether it is in a folder where a library keeps the models that it has downloaded."""
    get = os.environ.get
    cache = get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = (
        get("HF_HUB_CACHE") or os.path.join(get("HF_HOME") or f"{cache}/huggingface", "hub"),
        os.path.join(get("TORCH_HOME") or f"{cache}/torch", "hub"),
        os.path.join(cache, "whisper"),
        os.path.join(cache, "clip"),
    )
    return bool(_HUB_REPOSITORY.search(path)) or path.startswith(_prefixes(folders))


@cache
def _prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(os.path.realpath(os.path.expanduser(folder)) + os.sep for folder in folders)


class Guard:
    def __init__(self, folder: str, exempt: list[str]) -> None:
        self._folder = folder
        self._exempt = _prefixes(("/dev/fd", "/proc", "/sys", folder, *exempt))
        self._created: set[str] = set()
        self._read_up_to = 0
        self._started = 0.0
        self._temporary = os.path.realpath(tempfile.gettempdir()) + os.sep
        self._temporary_at_start = set()
        with suppress(FileNotFoundError), open(os.path.join(folder, TEMPORARY)) as file:
            self._temporary_at_start = set(json.load(file))
            self._started = os.fstat(file.fileno()).st_mtime

    def install(self) -> None:
        sys.addaudithook(self._on_event)
        for module, name, position, keyword in _NATIVE_WRITERS:
            when_imported(module, partial(self._guard_writer, name, position, keyword))
        when_imported("h5py", self._guard_h5py)
        when_imported("sqlite3.dbapi2", self._guard_sqlite)
        when_imported("sqlite3", self._guard_sqlite)

    def check(self, path: Any, follow: bool = True, only_creates: bool = False) -> None:
        """Raises `FileChangeRefused` if `path` is the user's. Records a missing path as new."""
        if not isinstance(path, (str, bytes, os.PathLike)) or not os.path.isdir(self._folder):
            return
        name = os.fsdecode(path)
        parent, last = (name, "") if follow else os.path.split(name.rstrip("/" + os.sep))
        real = os.path.normpath(os.path.join(os.path.realpath(parent), last))
        if name.startswith("/dev/std") or self._is_exempt(real):
            return
        if not os.path.lexists(real):
            self._append(CREATED, real)
        elif not only_creates and self._is_user_file(real):
            self._append(STOPPED, real)
            raise FileChangeRefused(f"hostwait stopped the program before it changed {real}")

    def _is_exempt(self, real: str) -> bool:
        if "__pycache__" in real or (real + os.sep).startswith(self._exempt):
            return True
        if real.endswith(".lock") and os.path.isfile(real) and os.path.getsize(real) < _LOCK_LIMIT:
            return True
        # A new download may change. An earlier one is protected, except for its metadata files.
        if not is_download(real + os.sep):
            return False
        return not os.path.lexists(real) or self._may_rewrite_download(real)

    def _may_rewrite_download(self, real: str) -> bool:
        if os.path.isdir(real) and not os.path.islink(real):
            paths = (os.path.join(top, name) for top, _, names in os.walk(real) for name in names)
            return all(map(self._may_rewrite_download, paths))
        return os.lstat(real).st_ctime >= self._started or bool(_DOWNLOAD_BOOKKEEPING.search(real))

    def _is_user_file(self, real: str) -> bool:
        if not (os.path.isfile(real) or os.path.isdir(real) or os.path.islink(real)):
            return False  # A device or a pipe.
        # A tool that we do not see, such as a compiler, may have made a temporary file.
        top = real[len(self._temporary) :].partition(os.sep)[0]
        if real.startswith(self._temporary) and top not in self._temporary_at_start:
            return False
        with open(os.path.join(self._folder, CREATED), "rb") as file:
            file.seek(self._read_up_to)
            for line in file:
                if line.endswith(b"\n"):
                    self._created.add(json.loads(line))
                    self._read_up_to += len(line)
        while real not in self._created:
            real, last = os.path.split(real)
            if not last:
                return True
        return False

    def _append(self, name: str, real: str) -> None:
        with open(os.path.join(self._folder, name), "ab", buffering=0) as file:
            file.write(json.dumps(real).encode() + b"\n")

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & _WRITE_FLAGS and not _is_folder(args[0]):
                self.check(args[0], only_creates=bool(args[2] & os.O_EXCL))
        elif event in _CHANGES or event in _CREATIONS:
            for position, fd_index in _CHANGES.get(event) or _CREATIONS[event]:
                path = args[position]
                dir_fd = args[fd_index] if fd_index and fd_index < len(args) else None
                if dir_fd is not None and dir_fd >= 0 and not isinstance(path, int):
                    path = os.path.join(f"/proc/self/fd/{dir_fd}", os.fsdecode(path))
                self.check(path, event not in _ON_THE_LINK_ITSELF, event in _CREATIONS)
        elif event == "os.system":
            self._check_command(args[0], None)
        elif event in ("subprocess.Popen", "os.posix_spawn", "os.exec"):
            self._check_command(args[1], args[2] if event == "subprocess.Popen" else None)

    def _check_command(self, command: Any, folder: Any) -> None:
        is_list = isinstance(command, (list, tuple))
        words = list(map(os.fsdecode, command)) if is_list else os.fsdecode(command)
        for path in commands.changed_by(words, os.path.abspath(os.fsdecode(folder or "."))):
            self.check(path)

    def _guard_writer(self, name: str, position: int, keyword: str, module: Any) -> None:
        def check(*args: Any, **kwargs: Any) -> None:
            self.check(args[position] if position < len(args) else kwargs.get(keyword))

        *owners, function = name.split(".")
        with suppress(AttributeError):  # Another version of the library.
            _call_first(reduce(getattr, owners, module), function, check)

    def _guard_h5py(self, module: Any) -> None:
        def check(file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
            if mode != "r":
                self.check(name)

        _call_first(module.File, "__init__", check)

    def _guard_sqlite(self, module: Any) -> None:
        """A database is opened for writing even to read it, so its statements are checked."""
        connect = module.connect
        if hasattr(connect, "__wrapped__"):
            return
        names = (name for name in dir(module) if _SQL_WRITE.fullmatch(name[len("SQLITE_") :]))
        writes = {getattr(module, name) for name in names}

        @wraps(connect)
        def guarded(database: Any, *args: Any, **kwargs: Any) -> Any:
            name = re.sub(r"^file:|\?.*", "", os.fsdecode(database))
            path = None if name in ("", ":memory:") else os.path.abspath(name)
            self.check(path, only_creates=True)

            def authorize(action: int, *details: Any) -> int:
                if action in writes and details[2] != "temp":
                    self.check(path)  # SQLite refuses the statement if this raises.
                return module.SQLITE_OK

            connection = connect(database, *args, **kwargs)
            connection.set_authorizer(authorize)
            return connection

        module.connect = guarded


def _is_folder(path: Any) -> bool:
    """`tempfile` opens a folder for writing to get a file with no name."""
    return not isinstance(path, int) and os.path.isdir(path)


def _call_first(owner: Any, name: str, check: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, checked)
