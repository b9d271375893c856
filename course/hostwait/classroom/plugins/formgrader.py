"""Makes Formgrader's buttons and nbgrader's commands do what hostwait's own commands do.

nbgrader lets a course replace a converter's exporter, but not the converter. So each exporter here
wraps its converter's `convert_notebooks` method. The wrapper passes lessons and exams to the code
of `hostwait release` and `hostwait grade`. Other assignments go through nbgrader's usual steps.
"""

import os
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from nbconvert.exporters import Exporter, NotebookExporter
from nbgrader.converters import BaseConverter, NbGraderException

from hostwait.classroom.course import Course
from hostwait.classroom.exams import exam_folder
from hostwait.classroom.feedback.page import FeedbackExporter
from hostwait.classroom.grading import autograde, result_writer
from hostwait.classroom.grading.results import Status
from hostwait.classroom.plugins.grade_submission import SubmissionExporter
from hostwait.classroom.release import publish
from hostwait.errors import UserError


class _Button(Exporter):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        converter = self.parent
        if isinstance(converter, BaseConverter) and not getattr(converter, "no_database", False):
            converter.convert_notebooks = partial(self._convert_notebooks, converter)

    def _convert_notebooks(self, converter: BaseConverter) -> None:
        course = Course.of(converter.coursedir, converter.config)
        folder_errors, wanted = course.folder_errors(), course.directory.assignment_id
        try:
            if wanted in folder_errors and exam_folder.is_placeholder(course.source / wanted):
                raise UserError(folder_errors[wanted])
            for name in course.lessons():
                if (name == wanted or fnmatchcase(name, wanted)) and name not in folder_errors:
                    self.run_lesson(converter, course, name)
        except UserError as error:
            converter.log.error("%s", error)
            raise NbGraderException(str(error)) from None
        type(converter).convert_notebooks(converter)

    def run_lesson(self, converter: BaseConverter, course: Course, lesson: str) -> None:
        raise NotImplementedError


def _students(course: Course) -> set[str]:
    wanted = course.directory.student_id
    return {each for each in course.submitters() if each == wanted or fnmatchcase(each, wanted)}


def _skip(converter: BaseConverter, folders: list[Path]) -> None:
    """Remove these folders from nbgrader's list, because hostwait processes them itself."""
    skipped = set(map(os.path.abspath, folders))
    converter.assignments = {
        folder: notebooks
        for folder, notebooks in converter.assignments.items()
        if os.path.abspath(folder) not in skipped
    }


class GenerateButton(_Button, NotebookExporter):
    def run_lesson(self, converter: BaseConverter, course: Course, lesson: str) -> None:
        if lesson in course.exams():
            _skip(converter, [course.source / lesson])
            converter.log.warning(
                "%s is an exam, so there is nothing to generate. Each student's paper is in %s.",
                lesson,
                course.root / exam_folder.EXAMS / lesson / "papers",
            )
            return
        if not converter.force and (course.released / lesson).exists():
            return
        _skip(converter, [course.source / lesson])
        [done] = publish.release(course, [lesson])
        if done.errors:
            raise UserError("\n".join([f"{lesson} was not released.", *done.errors]))
        converter.log.info("Checked and released %s", lesson)


class AutogradeButton(_Button, SubmissionExporter):
    def run_lesson(self, converter: BaseConverter, course: Course, lesson: str) -> None:
        students = _students(course)
        _skip(converter, [course.submitted(student, lesson) for student in students])
        options = autograde.GradingOptions(
            force=converter.force, only=students, create_students=converter.create_student
        )
        converter.run_pre_convert_hook()
        reports = autograde.grade(course, [lesson], options)
        converter.run_post_convert_hook()
        failures = []
        for report in reports:
            for warning in report.warnings:
                converter.log.warning("%s", warning)
            for row in (row for row in report.rows if row.status is not Status.MISSING):
                for note in filter(
                    None, [row.message, *(row.record.repairs if row.record else [])]
                ):
                    converter.log.warning("%s: %s", row.student, note)
                if row.score is not None:
                    converter.log.info("%s: %s, %g points", row.student, row.status, row.score)
                elif row.student not in course.directory.student_id_exclude.split(","):
                    failures.append(row.student)
        if failures:
            raise UserError(f"No score in {lesson} for: {', '.join(failures)}. See above.")


class FeedbackButton(_Button, FeedbackExporter):
    def run_lesson(self, converter: BaseConverter, course: Course, lesson: str) -> None:
        if not course.uses_hostwait:
            return
        wanted = course.directory.student_id
        _skip(converter, [Path(each) for each in converter.assignments if _contains(each, lesson)])
        only = None if wanted == "*" else _students(course)
        converter.run_pre_convert_hook()
        rows = result_writer.refresh_feedback(course, lesson, only)
        converter.run_post_convert_hook()
        if stale := [row for row in rows if row.status is Status.UNGRADED]:
            raise UserError("\n".join(f"No feedback for {r.student}. {r.message}" for r in stale))


def _contains(folder: str, lesson: str) -> bool:
    return Path(folder, f"{lesson}.ipynb").exists()
