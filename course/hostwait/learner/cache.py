"""Caches the result of checking each notebook, so `hostwait check` reruns only what changed."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hostwait import lessons
from hostwait.installation import cache_folder, code_digest
from hostwait.notebooks import files


def key(path: Path, lesson: str | None) -> str:
    """Changes with the notebook, the files beside it, the lesson, hostwait or any library."""
    read = {"": path, **files.usable_files(path.parent)}
    if lesson:
        read |= {str(each): each for each in files.list_files(lessons.RELEASE / lesson)}
    contents = [
        (name, files.sha256(each)) for name, each in read.items() if files.is_regular_file(each)
    ]
    return hashlib.sha256(repr([_installation(), contents]).encode()).hexdigest()


def read(path: Path, wanted: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        match json.loads(_file(path).read_bytes()):
            case {"key": found, "progress": dict(progress)} if found == wanted:
                return progress
    return None


def write(path: Path, its_key: str, progress: dict[str, Any]) -> None:
    file = _file(path)
    with suppress(OSError):  # With no cache, the next check is only slower.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"key": its_key, "progress": progress}), encoding="utf-8")


def _file(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
    return cache_folder() / "progress" / f"{name}.json"


@cache
def _installation() -> list[object]:
    libraries = [
        sorted(name for name in os.listdir(folder) if name.endswith("-info"))  # With versions.
        for folder in sys.path
        if folder.endswith("-packages") and os.path.isdir(folder)
    ]
    return [sys.version, libraries, code_digest(), files.sha256(lessons.PAGES / "contents.toml")]
