"""Turns a lesson in source/ into the folder that students get, once it has passed its checks."""

import fnmatch
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nbconvert.exporters import NotebookExporter
from nbgrader.converters import GenerateAssignment, NbGraderException
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import SaveCells

from hostwait import lessons
from hostwait.classroom import staging
from hostwait.classroom.assignment import Assignment
from hostwait.classroom.course import Course
from hostwait.classroom.release import release_checks
from hostwait.classroom.release.gradebook_cells import UpdateCells
from hostwait.classroom.release.stubs import ClearHints
from hostwait.errors import UserError
from hostwait.notebooks import files


@dataclass
class Release:
    """A lesson with faults is not released, and its earlier release stays."""

    lesson: str
    faults: list[str] = field(default_factory=list)


def release(course: Course, names: Sequence[str], hints: bool = True) -> Iterator[Release]:
    """Check each lesson and release it. One that fails does not hold back the others."""
    with course.lock():
        assignments = []
        for name in names:
            assignment = Assignment(course, name)
            if faults := _unfit(assignment):
                yield Release(name, faults)
            else:
                assignments.append(assignment)
        for assignment, faults in zip(
            assignments, release_checks.check_by_grading(assignments), strict=True
        ):
            try:
                if not faults:
                    generate(course, assignment.name, hints)
            except UserError as error:
                faults = [str(error)]
            yield Release(assignment.name, faults)


def _unfit(assignment: Assignment) -> list[str]:
    course, name = assignment.course, assignment.name
    if fault := course.misnamed().get(name):
        return [fault]
    if name in course.exams():
        return [f"It is an exam, whose papers are in {course.root / 'exams' / name / 'papers'}."]
    try:
        return _bad_name(name) or release_checks.check_source(assignment.common)
    except UserError as error:
        return [str(error)]


def _bad_name(name: str) -> list[str]:
    if "+" in name or name != name.strip():
        return [
            "nbgrader allows no + in a lesson's name, and no space at its ends. "
            "Rename the folder and its notebook."
        ]
    return []


def generate(course: Course, lesson: str, hints: bool = True) -> None:
    """Regenerate one lesson in release/. A failure leaves the earlier release in place."""
    source = lessons.notebook_path(course.source, lesson)
    log = logging.Logger("release", logging.ERROR)
    log.addHandler(errors := _Errors())
    with course.lock(), _staging(course) as temporary:
        directory = CourseDirectory(config=course.config, root=str(course.root))
        directory.assignment_id = lesson
        directory.release_directory = temporary.name
        converter = _Generate(coursedir=directory, config=course.config, log=log)
        converter.exporter_class = NotebookExporter
        if not hints:
            steps = list(converter.preprocessors)
            saved = next(at for at, step in enumerate(steps) if step in (SaveCells, UpdateCells))
            converter.preprocessors = [*steps[: saved + 1], ClearHints, *steps[saved + 1 :]]
        try:
            converter.start()
        except NbGraderException as error:
            raise UserError(f"{errors.cause or error}\nMend {source}.") from None
        made, target = temporary / lesson, course.released / lesson
        if leaks := release_checks.leaked_solutions(source, made):
            raise UserError("\n".join(leaks))
        target.parent.mkdir(exist_ok=True)
        if target.exists():
            target.rename(temporary / ".earlier")
        made.rename(target)


@contextmanager
def _staging(course: Course) -> Iterator[Path]:
    try:
        with staging.folder(course.root) as folder:
            yield folder
    except OSError as error:
        raise UserError(f"Cannot write to {course.root}: {error.strerror}.") from None


class _Generate(GenerateAssignment):
    """nbgrader finds notebooks with a glob, to which a folder like `ML [2027]` is a pattern."""

    def init_notebooks(self) -> None:
        name = self.coursedir.assignment_id
        folder = self.coursedir.format_path(self.coursedir.source_directory, ".", name)
        self.assignments = {folder: [os.path.join(folder, f"{name}.ipynb")]}

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        """Also copies what is reached through a linked folder, as the grader does."""
        super().init_assignment(assignment_id, student_id)
        directory = self.coursedir
        source = Path(directory.format_path(directory.source_directory, ".", assignment_id))
        target = Path(directory.format_path(directory.release_directory, ".", assignment_id))
        files.copy(
            {
                name: path
                for name, path in files.lesson_files(source).items()
                if not (target / name).exists()
                if not any(fnmatch.filter(name.split("/"), each) for each in directory.ignore)
            },
            target,
        )


class _Errors(logging.Handler):
    """nbgrader logs the cause of a failure as a traceback, and raises without it."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().strip()
        if message.startswith("Traceback"):
            self.cause = message.splitlines()[-1].removeprefix("hostwait.errors.UserError: ")
