"""Lists, hashes and copies files. In a submission, it applies limits and follows no links."""

import errno
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

MAX_NOTEBOOK_BYTES = 64 * 2**20
MAX_FILES = 500
MAX_SUPPORT_BYTES = 20 * 2**20
_MAX_DEPTH = 4
_IGNORED_NAMES = {"__pycache__", "__MACOSX", "feedback", "Thumbs.db", "desktop.ini"}
# A copy is skipped if another file is in the way, or if the name is too long or invalid.
_SKIPPED_ERRNOS = {errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EILSEQ}


def list_files(folder: Path) -> list[Path]:
    """List the files below a folder, shallowest first, without editor and archiver leftovers."""
    return [path for path, is_file in _entries(folder) if is_file][:MAX_FILES]


def _entries(folder: Path) -> list[tuple[Path, bool]]:
    """List (path, True) for each file, and (path, False) for each folder that is not entered."""
    found: list[tuple[Path, bool]] = []

    def on_error(error: OSError) -> None:
        found.append((Path(error.filename), False))

    for parent, folders, files in os.walk(folder, onerror=on_error):
        deep = len(Path(parent).relative_to(folder).parts) >= _MAX_DEPTH
        inside = sorted(filter(is_relevant_name, folders))
        folders[:] = [] if deep else [f for f in inside if not os.path.islink(Path(parent, f))]
        found += [(Path(parent, name), True) for name in sorted(filter(is_relevant_name, files))]
        found += [(Path(parent, name), False) for name in sorted({*inside} - {*folders})]
    return sorted(found, key=lambda entry: len(entry[0].parts))


def is_relevant_name(name: str) -> bool:
    return not name.startswith(".") and name not in _IGNORED_NAMES


def is_regular_file(path: Path) -> bool:
    """Whether it is a readable regular file. A link can expose solutions, and a pipe can hang."""
    return os.path.isfile(path) and not path.is_symlink() and os.access(path, os.R_OK)


def is_notebook(path: Path) -> bool:
    """Whether the name is a notebook's. Browsers and mail programs add suffixes such as .json."""
    return ".ipynb" in path.name.lower() and not path.name.lower().endswith((".pdf", ".html"))


def survey(folder: Path, first: Path | None = None) -> tuple[list[Path], dict[str, str]]:
    """Return the submitted files that the code may use, and why each other file is ignored.

    Notebooks are in neither result. The files below the folder `first` are listed first.
    """
    entries = _entries(folder)
    listed = set([path for path, is_file in entries if is_file][:MAX_FILES])
    usable, ignored, bytes_left = [], {}, MAX_SUPPORT_BYTES
    for path, is_file in sorted(entries, key=lambda e: not e[0].is_relative_to(first or folder)):
        name = path.relative_to(folder).as_posix()
        if not is_file:
            ignored[name] = f"it is a link, a closed folder, or over {_MAX_DEPTH} folders deep"
        elif path not in listed:
            ignored[name] = f"more than {MAX_FILES} files were handed in"
        elif is_notebook(path):
            continue
        elif not is_regular_file(path):
            ignored[name] = "it is a link, or no ordinary file that can be read"
        elif (size := path.stat().st_size) > bytes_left:
            ignored[name] = f"the files come to more than {MAX_SUPPORT_BYTES >> 20} MB"
        else:
            usable.append(path)
            bytes_left -= size
    return usable, ignored


def usable_files(folder: Path) -> dict[str, Path]:
    """A submission's usable files by relative path, except in a folder named like a notebook."""
    relative = {path.relative_to(folder): path for path in survey(folder)[0]}
    return {
        name.as_posix(): path
        for name, path in relative.items()
        if not is_notebook(Path(name.parts[0]))
    }


def lesson_files(folder: Path) -> dict[str, Path]:
    """The files that are released with a lesson. They are the instructor's, so no limit applies."""

    def below(parent: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        for path in sorted(each for each in parent.iterdir() if is_relevant_name(each.name)):
            if path.is_file() and path.suffix != ".ipynb":
                yield path
            elif path.is_dir() and path.resolve() not in ancestors:  # Links can form a cycle.
                yield from below(path, ancestors | {path.resolve()})

    found = below(folder, frozenset([folder.resolve()]))
    return {path.relative_to(folder).as_posix(): path for path in found}


def sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def digest(folder: Path, without: Container[str] = ()) -> str:
    """Hash the names and contents of the files in the folder. Timestamps have no effect."""
    total = hashlib.sha256()
    for path in (path for path in list_files(folder) if path.name not in without):
        total.update(os.fsencode(path.relative_to(folder).as_posix()) + b"\0")
        if is_regular_file(path) and path.stat().st_size <= MAX_NOTEBOOK_BYTES:
            total.update(sha256(path))
    return total.hexdigest()


def copy(found: Mapping[str, Path], folder: Path) -> None:
    for name, path in found.items():
        target = folder / name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        except OSError as error:
            if error.errno not in _SKIPPED_ERRNOS:
                raise


def remove_tree(folder: Path) -> None:
    """Remove a folder, even one with read-only files or nested deeper than Python can recurse."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        return
    if sys.platform == "win32":
        for path in folder.rglob("*"):
            path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
    else:
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder.absolute()], stderr=subprocess.DEVNULL, check=False)
