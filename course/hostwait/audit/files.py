"""Detects what kind of file an audit's target is, and checks and writes the output files."""

from __future__ import annotations

import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Literal, NamedTuple

from hostwait.audit.profiler.events import read_head
from hostwait.errors import UserError
from hostwait.writing import atomic_write

_SCRIPTS = (".py", ".pyw")


def kind_of(target: Path) -> Literal["script", "shell", "notebook", "trace"]:
    wanted = (
        "Give a Python script, a notebook, an installed command, -m and a module, "
        "or a trace from torch.profiler (.json or .json.gz)."
    )
    if not os.path.exists(target):
        hint = " Leave out `python`." if target.name.startswith("python") else ""
        raise UserError(f"{target} does not exist.{hint} {wanted}")
    if not target.is_file():
        raise UserError(f"{target} is {'a folder' if target.is_dir() else 'not a file'}. {wanted}")
    if not os.access(target, os.R_OK):
        raise UserError(f"Cannot read {target}: permission denied.")
    suffix = target.suffix.lower()
    if suffix == ".ipynb":
        return "notebook"
    if suffix in _SCRIPTS:
        return "script"
    head = _head_or_empty(target)
    if suffix in (".json", ".gz") or head.startswith(("{", "[")):
        return "trace"
    if interpreter(target):
        return "shell"
    if "\0" not in head and (not suffix or head.startswith("#!")):
        return "script"
    raise UserError(f"{target} is not a script and not a profiler trace. {wanted}")


def interpreter(path: Path) -> list[str]:
    """The shell that a script's first line names, if it names one."""
    line = _head_or_empty(path).partition("\n")[0]
    return line[2:].split() if re.match(r"#!.*\b(ba|z|da|k)?sh\b", line) else []


def is_executable(path: Path) -> bool:
    """Whether it is a program in machine code."""
    return path.is_file() and os.access(path, os.X_OK) and "\0" in _head_or_empty(path)


def check_outputs(outputs: dict[str, Path], inputs: Iterable[str]) -> None:
    """Checks each option's output path before the run, so that a long run is not wasted."""
    names = (name for word in inputs for name in (word, word.partition("=")[2]))
    input_files = list(filter(os.path.isfile, names))
    chosen: dict[str, str] = {}
    for option, path in outputs.items():
        real = os.path.realpath(path)
        exists = os.path.isfile(path)
        if real in chosen:
            raise UserError(
                f"{chosen[real]} and {option} both name {path}. Give each its own file."
            )
        chosen[real] = option
        if exists and (
            any(path.samefile(name) for name in input_files)
            or path.suffix.lower() in (*_SCRIPTS, ".ipynb")
            or _is_profiler_trace(path)
        ):
            raise UserError(f"{option} would overwrite {path}. Give it the name of a new file.")
        if problem := _why_unwritable(path):
            raise UserError(f"Cannot write {path} for {option}: {problem}. Choose another path.")


class Output(NamedTuple):
    """A file that the audit writes."""

    name: Path  # As the user gave it.
    path: Path
    is_stream: bool

    @classmethod
    def at(cls, name: Path) -> Output:
        is_descriptor = _is_stream(name) and name.is_relative_to("/dev")
        return cls(name, name if is_descriptor else name.resolve(), _is_stream(name))

    def write(self, fill: Callable[[IO[bytes]], object], real_path: Callable[[Path], Path]) -> None:
        """Writes the whole file or nothing, so a full disk leaves the last report in place.

        `real_path` converts a path to one that reaches the real file, outside the overlay.
        """
        try:
            real = real_path(self.path)
            if self.is_stream:
                with real.open("ab") as stream:
                    fill(stream)
                return
            with atomic_write(real) as draft, draft.open("wb") as file:
                fill(file)
        except OSError as error:
            raise UserError(f"Cannot write {self.name}: {error.strerror}.") from None


def _why_unwritable(path: Path) -> str:
    try:
        if path.is_dir():
            return "it is a folder"
        if path.exists() and not os.access(path, os.W_OK):
            return "it is read-only"
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except FileNotFoundError:
        return "its folder does not exist"
    except OSError as error:
        return str(error.strerror).lower()
    return ""


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device such as /dev/stdout, which must never be replaced."""
    return path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")))


def _is_profiler_trace(path: Path) -> bool:
    """Whether it is a trace from a real profiler, which may be hard to record again."""
    head = "" if _is_stream(path) else _head_or_empty(path)
    keys = ('"traceEvents"', '"deviceProperties"', '"schemaVersion"')
    return head.startswith("{") and any(key in head for key in keys) and '"hostwait"' not in head


def _head_or_empty(path: Path) -> str:
    try:
        return read_head(path)
    except (OSError, EOFError, zlib.error):
        return ""
