"""Lists the files in a zip archive or a folder, and enforces limits on their number and size."""

import io
import os
import re
import shutil
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from hostwait.errors import UserError

MAX_ENTRIES = 20_000
MAX_FILE_BYTES = 200 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
_MAX_INDEX_BYTES = MAX_ENTRIES * 300
_SYSTEM_FILES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)
_TOO_MANY = f"It holds over {MAX_ENTRIES:,} files. Download the submissions in parts."


@dataclass(frozen=True)
class ArchiveEntry:
    name: str
    """The path in the archive, with forward slashes. It is untrusted: never open it as a path."""
    size: int
    open: Callable[[], IO[bytes]]
    error: str | None = None
    """Why it is not safe to unpack this entry, or None if it is safe."""

    def copy_to(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # zipfile stops at the declared size, so an entry that is really larger fails its CRC.
            with self.open() as source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
        except _ZIP_ERRORS as error:
            raise UserError(f"{self.name!r} is damaged ({error}). Download it again.") from None


class _CappedFile(io.FileIO):
    """Rejects a huge zip index, which zipfile would read in one call and parse for minutes."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_INDEX_BYTES:
            raise UserError(_TOO_MANY)
        return super().read(size)


def entries(path: Path, stack: ExitStack) -> list[ArchiveEntry]:
    """List all but hidden and system files. They can be opened until `stack` is closed."""
    try:
        found = _walk(path) if path.is_dir() else _unzip(path, stack)
    except OSError as error:
        raise UserError(f"Cannot read it: {error.strerror}.") from None
    except _ZIP_ERRORS:
        raise UserError("It is not a zip archive, or is cut short. Download it again.") from None
    if len(found) > MAX_ENTRIES:
        raise UserError(_TOO_MANY)
    for entry in found:
        if entry.size > MAX_FILE_BYTES:
            raise UserError(
                f"{entry.name!r} is {entry.size >> 20:,} MB, and the limit for one file is "
                f"{MAX_FILE_BYTES >> 20} MB. Take it out of the archive."
            )
    check_total(sum(entry.size for entry in found))
    return [entry for entry in found if not any(map(_is_system_file, entry.name.split("/")))]


def check_total(size: int) -> None:
    if size > MAX_TOTAL_BYTES:
        raise UserError(
            f"It unpacks to over {MAX_TOTAL_BYTES >> 20:,} MB. Download the submissions in parts."
        )


def _is_system_file(part: str) -> bool:
    return part.lower() in _SYSTEM_FILES or (part.startswith(".") and part not in (".", ".."))


def _unzip(path: Path, stack: ExitStack) -> list[ArchiveEntry]:
    archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(_CappedFile(path))))
    found = []
    for info in archive.infolist():
        name = _decode_name(info)
        if name.endswith("/"):
            continue
        # Other compression methods are rare, and zipfile unpacks them with no limit on memory.
        if info.flag_bits & _ENCRYPTED or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise UserError(
                "It has a password or an unusual compression. Unpack it, and name the folder."
            )
        error = _path_problem(name, stat.S_ISLNK(info.external_attr >> 16))
        found.append(ArchiveEntry(name, info.file_size, partial(archive.open, info), error))
    return found


def _decode_name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        # macOS writes UTF-8 without setting the flag. Windows uses its console's code page.
        with suppress(UnicodeError):
            raw = name.encode("cp437")
            name = raw.decode("cp850")
            name = raw.decode("utf-8")
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _path_problem(name: str, is_link: bool) -> str | None:
    if ".." in name.split("/") or re.match(r"/|[A-Za-z]:", name):
        return "its path leads out of the folder"
    return "it is a link, not a file" if is_link else None


def _walk(folder: Path) -> list[ArchiveEntry]:
    found = []
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            name = unicodedata.normalize("NFC", path.relative_to(folder).as_posix())
            error = _path_problem(name, path.is_symlink() or not path.is_file())
            found.append(ArchiveEntry(name, path.lstat().st_size, partial(io.FileIO, path), error))
        if len(found) > MAX_ENTRIES:
            break
    return sorted(found, key=lambda entry: entry.name)
