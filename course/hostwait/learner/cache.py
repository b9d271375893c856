"""Remembers each notebook's last result, outside the course's folder, until anything changes."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

import hostwait
from hostwait import lessons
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
    home = os.environ.get("HOSTWAIT_CACHE") or platformdirs.user_cache_dir("hostwait", False)
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
    return Path(home, "progress", f"{name}.json")


@cache
def _installation() -> list[object]:
    package = Path(hostwait.__file__).parent
    code = [*sorted(package.rglob("*.py")), lessons.PAGES / "contents.toml"]
    libraries = [
        sorted(name for name in os.listdir(folder) if name.endswith("-info"))  # With versions.
        for folder in sys.path
        if folder.endswith("-packages") and os.path.isdir(folder)
    ]
    return [sys.version, libraries, [files.sha256(path) for path in code]]
