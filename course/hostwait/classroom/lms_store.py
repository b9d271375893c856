"""Stores lms/roster.json: data from the LMS (Canvas or Moodle) that the gradebook cannot hold."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hostwait.classroom.course import Course
from hostwait.errors import UserError
from hostwait.writing import atomic_write

FOLDER = "lms"
VERSION = 1


@dataclass
class ImportedFile:
    """A Canvas gradebook or Moodle worksheet as it was imported, to be filled in later."""

    name: str
    imported: str
    separator: str
    grid: list[list[str]]
    students: dict[str, str]
    """Maps each Canvas id or Moodle participant number in the file to the student id."""


@dataclass
class LmsStore:
    sources: dict[str, list[str]] = field(default_factory=dict)
    """For each imported student, the kinds of roster that have listed them."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Maps each alternative id from a roster, in lower case, to the student id."""
    canvas: ImportedFile | None = None
    worksheets: list[ImportedFile] = field(default_factory=list)
    """The Moodle worksheets, newest first."""
    participants: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each lesson from Moodle (newest last), maps participant numbers to student ids."""

    @classmethod
    def read(cls, course: Course) -> "LmsStore":
        path = _path(course)
        if not path.exists():
            return cls()
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("version") > VERSION:
                raise UserError(f"A newer hostwait wrote {path}. Upgrade hostwait.")
            fields["canvas"] = fields["canvas"] and ImportedFile(**fields["canvas"])
            fields["worksheets"] = [ImportedFile(**copy) for copy in fields["worksheets"]]
            return cls(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Restore it, or move it away and run "
                "`hostwait roster` again on your rosters."
            ) from None

    @contextmanager
    def writing(self, course: Course) -> Iterator[None]:
        """Save the store if the block succeeds. A full disk raises before the block runs."""
        path = _path(course)
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as draft:
            draft.write_text(versioned(asdict(self)), encoding="utf-8")
            yield


def versioned(fields: dict[str, Any]) -> str:
    return json.dumps({"version": VERSION, **fields}, indent=1) + "\n"


def _path(course: Course) -> Path:
    return course.root / FOLDER / "roster.json"
