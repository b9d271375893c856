"""Extends a lesson's due date for some students, in the extension field of nbgrader's gradebook."""

from collections.abc import Sequence
from datetime import timedelta

from nbgrader.api import SubmittedAssignment

from hostwait.classroom.assignment import Assignment
from hostwait.classroom.course import Course
from hostwait.classroom.grading import results
from hostwait.classroom.grading.autograde import explain_errors
from hostwait.classroom.grading.result_writer import ResultWriter
from hostwait.classroom.grading.results import GradeRow
from hostwait.errors import UserError


def extend(course: Course, lesson: str, students: Sequence[str], time: timedelta) -> list[GradeRow]:
    """Set each student's extension. Zero removes it. If any id is unknown, nothing is changed."""
    with course.lock(), explain_errors(course):
        assignment = Assignment.open(course, lesson)
        found = results.by_any_id(results.rows_of(assignment))
        if unknown := [student for student in students if student not in found]:
            raise UserError(
                f"There is no student called {' or '.join(map(repr, unknown))}, so nothing was "
                "changed. `hostwait export` lists the ids."
            )
        rows = [found[student] for student in students]
        with course.gradebook() as gradebook:
            stored = gradebook.update_or_create_assignment(lesson)
            for student in {name for row in rows for name in (row.student, row.roster_id)}:
                gradebook.update_or_create_student(student)
                keys = {"assignment_id": stored.id, "student_id": student}
                entry = gradebook.db.query(SubmittedAssignment).filter_by(**keys).one_or_none()
                # A new entry has no notebook, so Formgrader does not list it as work to mark.
                gradebook.db.add(entry := entry or SubmittedAssignment(**keys))
                entry.extension = time or None
            gradebook.db.commit()
        return ResultWriter(assignment).refresh({row.student for row in rows})
