"""A learner's own copy of the course. Nothing here replaces a file that holds their work."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from hostwait import lessons
from hostwait.errors import UserError
from hostwait.learner import editors, start_page
from hostwait.learner.paths import fresh_copies
from hostwait.notebooks import files
from hostwait.notebooks.reading import Unreadable, load
from hostwait.writing import atomic_write

START = "START.ipynb"

# The digest of each file as it was copied in. One that still has it holds no work.
_RECORD = ".hostwait-copies.json"
# The same for the first release, which kept no record.
_FIRST_RELEASE = Path(__file__).with_name("first_release.json")


@dataclass
class CopiedLessons:
    """The lessons that were copied in, and the unopened ones that gave way to a newer edition."""

    copied: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Restored:
    """`blank` is the copy to start again in. `kept` is where the learner's version was moved."""

    blank: Path
    kept: Path | None = None
    is_beside: bool = False
    is_used: bool = False  # `blank` is an earlier copy, and has been worked in.


def fill(folder: Path) -> CopiedLessons:
    """Copy in whatever `folder` lacks, and bring up to date what the learner has not touched."""
    sources = {page.name: page for page in sorted(lessons.PAGES.glob("*.md"))}
    notebooks = {f"{lesson}/{lesson}.ipynb": lesson for lesson in lessons.packaged()}
    for name, lesson in notebooks.items():
        data = files.lesson_files(lessons.RELEASE / lesson)
        sources |= {f"{lesson}/{relative}": path for relative, path in data.items()}
        sources[name] = lessons.RELEASE / name
    filled, is_open = CopiedLessons(), None
    with _writing(folder):
        record = _copies(_FIRST_RELEASE) | (recorded := _copies(folder / _RECORD))
        for name, source in sources.items():
            target, fresh = folder / name, source.read_bytes()
            mine = target.read_bytes() if target.exists() else None
            if mine not in (None, fresh):
                if _digest(mine or b"") != record.get(name):
                    continue
                if is_open := editors.may_be_open(folder) if is_open is None else is_open:
                    continue
            if mine != fresh:
                _write(target, fresh)
                listed = filled.copied if mine is None else filled.updated
                listed += [notebooks[name]] if name in notebooks else []
            record[name] = _digest(fresh)
        if record != recorded:
            _write(folder / _RECORD, json.dumps({"version": 1, "copies": record}).encode())
        if (folder / START).exists() and not _is_readable(folder / START):
            _set_aside(folder / START)
        old = load((folder / START).resolve()) if (folder / START).exists() else None
        if page := start_page.brought_up_to_date(old):
            _write(folder / START, (json.dumps(page, indent=1) + "\n").encode())
    return filled


def restore(folder: Path, lesson: str) -> Restored:
    """Give the learner a blank copy of a lesson.

    It takes the lesson's own name only if that cannot cost an editor its unsaved work.
    """
    fresh = lessons.notebook_path(lessons.RELEASE, lesson).read_bytes()
    mine = lessons.notebook_path(folder, lesson)
    with _writing(folder):
        if _is_readable(mine) and editors.may_be_open(folder):
            return _beside(mine, fresh)
        if mine.exists() and mine.read_bytes() == fresh:
            return Restored(mine)
        mine.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(mine) as draft:  # On a full disk this fails before anything is renamed.
            draft.write_bytes(fresh)
            kept = _set_aside(mine) if mine.exists() else None
    return Restored(mine, kept)


def _beside(mine: Path, fresh: bytes) -> Restored:
    copies = fresh_copies(mine)
    if copies and copies[-1].read_bytes() == fresh:
        return Restored(copies[-1], is_beside=True)
    if copies and editors.in_a_cell():  # Or every Run All would make another.
        return Restored(copies[-1], is_beside=True, is_used=True)
    blank = _unused(mine, "fresh")
    _write(blank, fresh)
    return Restored(blank, is_beside=True)


def _set_aside(path: Path) -> Path:
    return path.rename(_unused(path, "kept"))


def _unused(path: Path, kind: str) -> Path:
    names = (path.with_name(f"{path.stem}.{kind}-{n}.ipynb") for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def _is_readable(path: Path) -> bool:
    try:
        load(path.resolve())
    except Unreadable:
        return False
    return True


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _copies(record: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        match json.loads(record.read_bytes()):
            case {"version": 1, "copies": dict(copies)}:
                return copies
    return {}  # With no record, every file that differs counts as work.


def _write(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(target) as draft:  # Half a lesson would count as work.
        draft.write_bytes(content)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder for the lessons.")
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write to {error.filename or folder}: {error.strerror}. "
            "Your notebooks are unharmed. Fix that, or name another folder."
        ) from None
