"""Implements `hostwait accept`, with which the instructor lets a score under `review` count."""

from collections.abc import Sequence
from dataclasses import replace

from hostwait.classroom.assignment import Assignment
from hostwait.classroom.course import Course
from hostwait.classroom.grading import results
from hostwait.classroom.grading.autograde import explain_errors
from hostwait.classroom.grading.gradebook_writer import GradebookWriter
from hostwait.classroom.grading.result_writer import ResultWriter
from hostwait.classroom.grading.results import GradeRow, Status
from hostwait.errors import UserError


def accept(
    course: Course, lesson: str, students: Sequence[str], undo: bool = False
) -> list[GradeRow]:
    """Accept all students or none. It lasts until the work, points or review reason changes."""
    with course.lock(), explain_errors(course):
        assignment = Assignment.open(course, lesson)
        everyone = results.rows_of(assignment)
        rows = results.by_any_id(everyone)
        if refusals := [why for each in students if (why := _refusal(each, rows.get(each)))]:
            waiting = [row.student for row in everyone if row.status is Status.REVIEW]
            listed = f"Under review in {lesson}: {', '.join(waiting) or 'nobody'}."
            raise UserError("\n".join([*refusals, f"Nothing was changed. {listed}"]))
        students = [rows[student].student for student in students]
        for row in map(rows.__getitem__, students):
            assert row.record, "work under review has a record"
            record = replace(row.record, accepted="" if undo else row.message)
            record.write(course.autograded(row.student, lesson))
        with course.gradebook() as gradebook:
            GradebookWriter(gradebook, lesson).unflag(list(students))
        return ResultWriter(assignment).refresh(set(students))


def _refusal(student: str, row: GradeRow | None) -> str:
    if row is None:
        return f"There is no student called {student!r}."
    if row.record and (row.status is Status.REVIEW or row.accepted):
        return ""
    return f"{student} is not under review, but {row.status}. {row.message}".strip()
