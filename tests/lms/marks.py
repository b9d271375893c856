"""Puts marks straight into the gradebook, which is quicker than grading."""

import shutil
import warnings

from sqlalchemy.exc import SAWarning

from hostwait.classroom.assignment import Assignment
from hostwait.classroom.grading.record import work_digest
from hostwait.classroom.grading.results import GradingRecord, Status, Verdict
from lms.tiny import LESSON

TESTS = {"double_small": "double", "double_large": "double", "negate_value": "negate"}


def hand_in(course, student, lesson=LESSON):
    folder = course.course.submitted(student, lesson)
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / f"{lesson}.ipynb").write_text("{}")
    return folder


def mark(course, student, points, lesson=LESSON, status=Status.GRADED, mistake="erred", message=""):
    """Stores a result in which the first `points` tests pass and the rest fail with `mistake`.

    If `mistake` is None, the rest are not attempted.
    """
    failure = ("value", mistake, f"You {mistake}.") if mistake else ("not-attempted", "", "")
    tests = [
        Verdict(exercise, cell, 1, 1) if count < points else Verdict(exercise, cell, 1, 0, *failure)
        for count, (cell, exercise) in enumerate(TESTS.items())
    ]
    submitted = hand_in(course, student, lesson)
    autograded = shutil.copytree(submitted, course.course.autograded(student, lesson))
    # nbgrader warns of its own use of SQLAlchemy when it adds a submission.
    quietly = warnings.catch_warnings(action="ignore", category=SAWarning)
    with quietly, course.course.gradebook() as gradebook:
        gradebook.update_or_create_student(student)
        [notebook] = gradebook.update_or_create_submission(lesson, student).notebooks
        grades = {grade.name: grade for grade in notebook.grades}
        for test in tests:
            grades[test.grade_id].auto_score = test.earned
            grades[test.grade_id].needs_manual_grade = False
        gradebook.db.commit()
    digests = work_digest(submitted), Assignment(course.course, lesson).digest(student)
    GradingRecord(status, message, [], tests, *digests).write(autograded)


def mark_by_hand(course, student, lesson, cell, points):
    with course.course.gradebook() as gradebook:
        grade = gradebook.find_grade(cell, lesson, lesson, student)
        grade.manual_score, grade.needs_manual_grade = points, False
        gradebook.db.commit()
