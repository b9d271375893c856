"""Makes `nbgrader export` and `nbgrader release_feedback` give the scores of `hostwait export`."""

import csv
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nbgrader.api import Assignment, Gradebook, MissingEntry
from nbgrader.exchange.default import ExchangeReleaseFeedback
from nbgrader.plugins import ExportPlugin

from hostwait.classroom import gitignore
from hostwait.classroom.course import Course
from hostwait.classroom.grading import result_writer, results
from hostwait.classroom.grading.results import GradeRow, Status
from hostwait.classroom.spreadsheet import escape_formula
from hostwait.errors import UserError
from hostwait.writing import write_user_file

# The columns of nbgrader's own exporter.
_COLUMNS = (
    *("assignment", "duedate", "timestamp", "student_id", "last_name", "first_name", "email"),
    *("raw_score", "late_submission_penalty", "score", "max_score"),
)


class FinalScores(ExportPlugin):
    """Writes nbgrader's usual CSV, with an empty cell for every score that is not final."""

    def export(self, gradebook: Gradebook) -> None:
        course = Course.of(self.parent.coursedir, self.config)
        path = Path(self.to or "grades.csv")
        try:
            lines = list(self._lines(course, gradebook))
            gitignore.ignore(course.root, path)
            with (
                write_user_file(path) as draft,
                draft.open("w", encoding="utf-8", newline="") as file,
            ):
                csv.writer(file, lineterminator="\n").writerows([_COLUMNS, *lines])
        except UserError as error:
            self.parent.fail("%s", error)
        self.log.info("Exported grades to %s", path)

    def _lines(self, course: Course, gradebook: Gradebook) -> Iterator[list[Any]]:
        names = {
            student.id: [student.last_name, student.first_name, student.email]
            for student in gradebook.students
        }
        wanted, students = set(map(str, self.assignment)), set(map(str, self.student))
        for assignment in gradebook.assignments:
            if wanted and assignment.name not in wanted:
                continue
            for row in self._rows(course, gradebook, assignment):
                if students and students.isdisjoint([row.student, row.roster_id]):
                    continue
                who = [row.roster_id, *names.get(row.roster_id, ["", "", ""])]
                scores: list[float | None] = [None, None, None]
                if row.final_score is not None:
                    raw = round(row.final_score + row.late_penalty, 6)
                    scores = [raw, row.late_penalty, row.final_score]
                elif row.status is not Status.MISSING:
                    why = row.withheld
                    self.log.warning("No score for %s in %s (%s)", row.roster_id, row.lesson, why)
                yield [
                    *(escape_formula(assignment.name), assignment.duedate, row.handed_in),
                    *(escape_formula(text or "") for text in who),
                    *scores,
                    row.max_score,
                ]

    def _rows(self, course: Course, gradebook: Gradebook, assignment: Assignment) -> list[GradeRow]:
        name = assignment.name
        if name in course.lessons():
            return results.rows(course, name)
        if name in course.lost_exams():
            raise UserError(course.folder_errors()[name])
        return [_gradebook_row(gradebook, assignment, student.id) for student in gradebook.students]


def _gradebook_row(gradebook: Gradebook, assignment: Assignment, student: str) -> GradeRow:
    """Read the gradebook's score for an assignment that is not a hostwait lesson or exam."""
    try:
        submission = gradebook.find_submission(assignment.name, student)
    except MissingEntry:
        return GradeRow(student, assignment.name, Status.MISSING, None, assignment.max_score)
    penalty = submission.late_submission_penalty or 0.0
    return GradeRow(
        student,
        assignment.name,
        Status.GRADED,
        max(0.0, submission.score - penalty),
        assignment.max_score,
        late_penalty=penalty,
        handed_in=submission.timestamp,
    )


class ReleaseCurrentFeedback(ExchangeReleaseFeedback):
    """Updates the feedback pages before releasing them, since marks or work may have changed."""

    def init_src(self) -> None:
        course = Course.of(self.coursedir, self.config)
        try:
            for lesson in course.lessons():
                if fnmatchcase(lesson, self.coursedir.assignment_id) and course.uses_hostwait:
                    result_writer.refresh_feedback(course, lesson)
        except UserError as error:
            self.fail(str(error))
        super().init_src()
