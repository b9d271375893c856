"""Provides the notebook that work is graded against: a lesson, or a student's own exam key."""

import hashlib
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import nbformat

from hostwait import lessons
from hostwait.classroom.course import Course
from hostwait.classroom.exams import exam_folder, short_answers
from hostwait.classroom.exams.solutions import SolvedQuestion, read_questions
from hostwait.classroom.identity import roster_ids
from hostwait.classroom.plugins.grade_submission import GradeSubmission
from hostwait.classroom.reference import lesson_digest, read_reference
from hostwait.classroom.release.gradebook_cells import save_cells
from hostwait.errors import UserError, command
from hostwait.notebooks import document, files
from hostwait.notebooks.lesson import Cell, Lesson, Role
from hostwait.runner.grader.run import Runner
from hostwait.runner.outcome import Outcome, Status


class Assignment:
    """A lesson to grade, read from the current notebook in source/."""

    def __init__(self, course: Course, name: str) -> None:
        self.course, self.name = course, name
        self.settings = GradeSubmission(config=course.config)

    @staticmethod
    def open(course: Course, name: str) -> "Assignment":
        return Exam(course, name) if name in course.exams() else Assignment(course, name)

    @cached_property
    def source(self) -> Path:
        """The path of a notebook that has the model answers."""
        return lessons.notebook_path(self.course.source, self.name)

    @cached_property
    def shared_lesson(self) -> Lesson:
        """The lesson that all students share. For an exam, only ids, points and imports apply."""
        return self._read(self.source)

    def _read(self, path: Path) -> Lesson:
        return read_reference(self.course.directory, self.course.config, self.name, path)

    @cached_property
    def roster_ids(self) -> dict[str, str]:
        """Map each folder name in submitted/ to the student's roster id, where the two differ."""
        with self.course.gradebook() as gradebook:
            return roster_ids(self.course, gradebook)

    def points(self, student: str) -> dict[str, float]:
        """Return the maximum points of each cell that is graded, by a test or by hand."""
        return {cell.id: cell.points for cell in self._graded_cells(student)}

    def tests(self, student: str) -> set[str]:
        return {cell.id for cell in self._graded_cells(student) if cell.role is Role.TEST}

    def _graded_cells(self, student: str) -> list[Cell]:
        return self._shared_graded_cells

    @cached_property
    def _shared_graded_cells(self) -> list[Cell]:
        return _graded(self.shared_lesson)

    def _nodes(self) -> list[Any]:
        return [cell.node for cell in self.shared_lesson.cells]

    def register(self) -> None:
        """Update the gradebook's list of cells, so that a fixed test needs no new release."""
        with self.course.gradebook() as gradebook:
            save_cells(gradebook, self.name, self.name, self._nodes(), self.shared_lesson.metadata)

    def lesson(self, student: str) -> Lesson:
        return self.shared_lesson

    def digest(self, student: str) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return lesson_digest(self.shared_lesson, self.settings.limits)

    def blocking_error(self, student: str) -> str:
        """Return the reason why this student's work cannot be graded, or "" if it can be."""
        return ""

    def run(self, runner: Runner, student: str) -> Outcome:
        return runner.run(self.lesson(student), self.course.submitted(student, self.name))

    def questions(self, student: str) -> dict[str, SolvedQuestion]:
        """Return the questions to repeat in the feedback. Only an exam has any."""
        return {}


def _graded(lesson: Lesson) -> list[Cell]:
    return [
        cell
        for cell in lesson.cells
        if any(cell.node["metadata"].get("nbgrader", {}).get(key) for key in ("grade", "task"))
    ]


class Exam(Assignment):
    """An exam. Each paper is graded with the key that was made with it, even after an upgrade.

    The instructor may edit one student's key, so cells and points can differ between students.
    """

    def __init__(self, course: Course, name: str) -> None:
        super().__init__(course, name)
        self.folder = exam_folder.ExamFolder(course.root, name)
        self._cells: dict[str, list[Cell]] = {}
        self._key_errors: dict[str, str] = {}

    @cached_property
    def source(self) -> Path:
        for student in sorted(self.folder.manifest.codes):
            if not self.blocking_error(student):
                return self._key(student)
        raise UserError(
            f"The keys of {self.name} are gone from {self.folder.path / 'keys'}, or damaged. Put "
            f"them back from a backup, or remove them and run "
            f"`{command('hostwait', 'exam', self.name)}` to write them again."
        )

    def _owner(self, student: str) -> str:
        """Return the student id that the paper was made for."""
        if student in self.folder.manifest.codes:
            return student
        return self.roster_ids.get(student, student)

    def _key(self, student: str) -> Path:
        return self.folder.key(self._owner(student))

    def _graded_cells(self, student: str) -> list[Cell]:
        if student not in self._cells:
            try:
                self._cells[student] = _graded(Lesson.read(self._key(student)))
            except (UserError, OSError) as error:
                self._cells[student], self._key_errors[student] = [], str(error)
        return self._cells[student]

    def _nodes(self) -> list[Any]:
        """Merge the cells of all keys, at their highest points, for the gradebook's single list."""
        cells = {cell.id: cell for cell in self.shared_lesson.cells}
        for student in self.folder.manifest.codes:
            for cell in self._graded_cells(student):
                if cell.points > cells.setdefault(cell.id, cell).points:
                    cells[cell.id] = cell
        return [nbformat.from_dict(dict(cell.node)) for cell in cells.values()]

    def register(self) -> None:
        exam_folder.write_placeholder(self.course.source / self.name)
        super().register()

    def lesson(self, student: str) -> Lesson:
        return self._read(self._key(student))

    def digest(self, student: str) -> str:
        limits = self.settings.limits
        total = hashlib.sha256(f"{limits.seconds} {limits.memory_mb}".encode())
        total.update(files.sha256(self._key(student)))
        return total.hexdigest()

    def blocking_error(self, student: str) -> str:
        make = f"`{command('hostwait', 'exam', self.name)}`"
        if self._key(student).is_file():
            if self._graded_cells(student):
                return ""
            cause = self._key_errors.get(student, f"{self._key(student)} has no tests.")
            return f"The key is damaged. {cause} Fix it, or remove it and run {make}."
        owners = self.folder.owners(self.course.submitted(student, self.name))
        handed_in = f" They handed in the paper of {', '.join(owners)}." if owners else ""
        return (
            f"{student} has no key for this exam.{handed_in} If they are on the roster, run "
            f"{make}. Otherwise check the folder's name."
        )

    def run(self, runner: Runner, student: str) -> Outcome:
        lesson, folder = self.lesson(student), self.course.submitted(student, self.name)
        outcome = runner.run(lesson, folder, adjust=partial(short_answers.normalise, lesson))
        if not outcome.notebook:
            return outcome
        reasons, owner, owners = [], self._owner(student), self.folder.owners(folder)
        if others := [each for each in owners if each != owner]:
            extent = "holds part of" if owner in owners else "is"
            reasons.append(
                f"This {extent} the paper of {', '.join(others)}. "
                f"It was graded by the key to the paper of {owner}."
            )
        elif unclear := short_answers.unclear(lesson, outcome):
            reasons.append(
                f"The answer to {', '.join(unclear)} is not in the form that was asked for, so a "
                "person must judge whether it is right."
            )
        if not reasons:
            return outcome
        message = " ".join([*reasons, outcome.message]).strip()
        notebook = document.with_note(outcome.notebook, " ".join(reasons))
        return replace(outcome, status=Status.REVIEW, message=message, notebook=notebook)

    def questions(self, student: str) -> dict[str, SolvedQuestion]:
        return {} if self.blocking_error(student) else read_questions(self._key(student))
