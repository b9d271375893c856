"""Writes results to autograded/ and feedback/ atomically.

Each result is written to a temporary path and then renamed. So a full disk or a killed grader
leaves the old result, the new one or none, but never a partial one.
"""

import json
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from nbgrader.api import MissingEntry

from hostwait.classroom import staging
from hostwait.classroom.assignment import Assignment
from hostwait.classroom.course import Course
from hostwait.classroom.feedback import page
from hostwait.classroom.grading import results
from hostwait.classroom.grading.gradebook_writer import GradebookWriter
from hostwait.classroom.grading.record import RECEIPTS, RECORD, GradingRecord
from hostwait.classroom.grading.results import GradeRow
from hostwait.notebooks import files
from hostwait.writing import atomic_write


def refresh_feedback(course: Course, lesson: str, only: set[str] | None = None) -> list[GradeRow]:
    """Update the feedback pages and the gradebook's late penalties. Return the current grades."""
    with course.lock():
        return ResultWriter(Assignment.open(course, lesson)).refresh(only)


def withdraw_feedback(course: Course, student: str, lesson: str) -> None:
    """Delete a page whose score is out of date."""
    (course.feedback(student, lesson) / f"{lesson}.html").unlink(missing_ok=True)


class ResultWriter:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.course, self.name = assignment, assignment.course, assignment.name
        self._cleanup = ExitStack()

    def refresh(self, only: set[str] | None, reveal: bool | None = None) -> list[GradeRow]:
        """Update the feedback pages and the gradebook's late penalties. Return the current grades.

        `reveal` sets whether feedback shows hidden inputs from now on. None keeps the setting.
        """
        rows = results.rows_of(self.assignment, only)
        for at, row in enumerate(rows):
            if row.record and reveal is not None and row.record.reveal != reveal:
                record = replace(row.record, reveal=reveal)
                record.write(self.course.autograded(row.student, self.name))
                rows[at] = replace(row, record=record)
        with suppress(MissingEntry), self.course.gradebook() as gradebook:
            GradebookWriter(gradebook, self.name).sync(rows)
        for row in rows:
            if row.record:
                self._update_feedback(row)
            elif row.score is None:
                withdraw_feedback(self.course, row.student, self.name)
        return rows

    def __enter__(self) -> Self:
        """Create the temporary folder that `prepare` needs. It is removed on exit."""
        parent = self.course.root / self.course.directory.autograded_directory
        self._staging = self._cleanup.enter_context(staging.folder(parent))
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def prepare(self, student: str, record: GradingRecord, notebook: dict[str, Any] | None) -> Path:
        """Write a student's autograded files to a temporary folder, which `publish` then moves."""
        name, folder = self.name, Path(tempfile.mkdtemp(dir=self._staging), "new")
        folder.mkdir()
        support = files.usable_files(self.course.submitted(student, name))
        support |= files.usable_files(self.course.source / name)
        files.copy(
            {key: path for key, path in support.items() if key.split("/")[0] != RECORD}, folder
        )
        record.write(folder)
        if notebook:
            text = json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
            (folder / f"{name}.ipynb").write_text(text, encoding="utf-8", newline="\n")
        return folder

    def publish(self, student: str, prepared: Path) -> None:
        withdraw_feedback(self.course, student, self.name)
        target = self.course.autograded(student, self.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        self._set_modes([prepared, *prepared.rglob("*"), target.parent], 0o444)
        if target.exists():
            target.rename(prepared.with_name("old"))
        prepared.rename(target)
        files.remove_tree(prepared.parent)

    def _update_feedback(self, row: GradeRow) -> None:
        """Write a student's feedback page, unless the existing page is up to date."""
        name, student = self.name, row.student
        source, target = self.course.autograded(student, name), self.course.feedback(student, name)
        submitted = self.course.submitted(student, name)
        receipts = {
            each: submitted / each for each in RECEIPTS if files.is_regular_file(submitted / each)
        }
        # nbgrader's exchange and Formgrader compare these copies with the submission's own.
        for copies in (source, target):
            if copies.is_dir() and _digests(copies) != _digests(submitted):
                for each in RECEIPTS:
                    (copies / each).unlink(missing_ok=True)
                files.copy(receipts, copies)
        with (
            suppress(OSError, ValueError),
            (target / f"{name}.html").open(encoding="utf-8") as file,
        ):
            if file.readline() == page.stamp(row):
                return
        path = source / f"{name}.ipynb"
        notebook = json.loads(path.read_bytes()) if path.exists() else None
        text = page.render(row, notebook, self.assignment.questions(row.student))
        target.mkdir(parents=True, exist_ok=True)
        files.copy({each: receipts[each] for each in receipts.keys() - _digests(target)}, target)
        with atomic_write(target / f"{name}.html") as draft:
            draft.write_text(text, encoding="utf-8", newline="\n")
            copies_made = [target / each for each in receipts]
            self._set_modes([draft, *copies_made, target, target.parent], 0o644)

    def _set_modes(self, paths: list[Path], mode: int) -> None:
        """Set the same file permissions as nbgrader does."""
        shared = self.course.directory.groupshared
        for path in paths:
            with suppress(PermissionError):  # Another instructor owns it, and has set its mode.
                if path.is_file():
                    path.chmod(0o664 if shared else mode)
                elif shared:
                    path.chmod(path.stat().st_mode | 0o2770)


def _digests(folder: Path) -> dict[str, bytes]:
    return {
        each: files.sha256(folder / each)
        for each in RECEIPTS
        if files.is_regular_file(folder / each)
    }
