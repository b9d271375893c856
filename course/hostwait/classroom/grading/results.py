"""Computes each student's grade from the current state of the course.

`rows` reads the submission, the lesson, lateness, manual marks and settings, and changes nothing.
Exports, the report, feedback and the late penalties in the gradebook all come from it.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path

from nbgrader.api import Gradebook, MissingEntry, Student

from hostwait.classroom.assignment import Assignment
from hostwait.classroom.course import Course
from hostwait.classroom.grading.lateness import (
    LatePolicy,
    UncertainTime,
    handed_in_at,
    timestamp_text,
)
from hostwait.classroom.grading.marks import StudentMarks, due_date, read_marks
from hostwait.classroom.grading.origin import Origin
from hostwait.classroom.grading.record import (
    RECEIPTS,
    RECORD,
    TIMESTAMP,
    GradingRecord,
    student_files,
)
from hostwait.errors import command
from hostwait.runner.outcome import Status, Verdict

# Imported names that other modules also import from here.
__all__ = ["RECEIPTS", "TIMESTAMP", "GradingRecord", "Status", "Verdict", "student_files"]

_NO_DATE = f"{TIMESTAMP} holds no date, so lateness is unknown."
_UNCERTAIN = (
    f"The time in {TIMESTAMP} cannot be read for certain, so lateness is unknown. "
    "Write it like 2030-01-31 17:00:00 UTC."
)
_DUE_DATE_MOVED = (
    "The LMS called this work {verdict}, but gave no time for it, and the due date has been set or "
    "moved since it was collected. It still counts as {verdict}. To settle it, change the due date "
    "in the LMS too and collect a new download, or use `hostwait extend`."
)
_TWO_FOLDERS = "{} has work in two folders of submitted/, under different ids. Remove one of them."


@dataclass(frozen=True)
class GradeRow:
    """One student's grade in one lesson.

    `score` includes manual marks, extra credit and the late penalty. It is None for work that is
    missing, unreadable or ungraded, and is final only if `withheld` is empty. `record` is None if
    it is stale. `scores` has each cell's score, or None for a cell that is not marked yet.

    `student` is the name of the folders and of the gradebook entry. Exports show `roster_id`, which
    differs only if the work was submitted under another of the student's ids.
    """

    student: str
    lesson: str
    status: Status
    score: float | None
    max_score: float
    needs_manual_grade: bool = False
    late_penalty: float = 0.0
    message: str = ""
    record: GradingRecord | None = None
    accepted: bool = False  # True if it is `graded` because the instructor accepted a review.
    late: bool = False
    handed_in: datetime | None = None  # In UTC. None if unknown, or if the work has no score.
    scores: dict[str, float | None] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    points: dict[str, float] = field(default_factory=dict)  # Each cell's maximum points.
    # The automatic score of each cell that has a manual mark or extra credit.
    overridden: dict[str, float | None] = field(default_factory=dict)
    enrolled_as: str = ""

    @property
    def roster_id(self) -> str:
        return self.enrolled_as or self.student

    @property
    def final_score(self) -> float | None:
        """The score if it is final, otherwise None. All exports and feedback must use this."""
        return None if self.withheld else self.score

    @property
    def withheld(self) -> str:
        """Why the score is not final and what to do, or "". The text never names the student."""
        if self.status is Status.UNGRADED:
            return f"ungraded: run `{command('hostwait', 'grade', self.lesson)}`"
        if self.score is None:
            return self.status
        if self.status is Status.REVIEW:
            accept = command("hostwait", "accept", self.lesson, "STUDENT")
            return f"review: look at the work, then run `{accept}`"
        return "awaits a manual mark" if self.needs_manual_grade else ""


def rows(course: Course, lesson: str) -> list[GradeRow]:
    """A row for every student in the gradebook or in submitted/, in order of id."""
    return rows_of(Assignment.open(course, lesson))


def rows_of(assignment: Assignment, only: set[str] | None = None) -> list[GradeRow]:
    course = assignment.course
    with course.gradebook() as gradebook:
        marks = read_marks(gradebook, assignment.name)
        due = due_date(gradebook, assignment.name)
        students = {student for (student,) in gradebook.db.query(Student.id)}
        # Used if nobody has submitted work, so that a half-written lesson is never read.
        maximum = _stored_maximum(gradebook, assignment.name)
    aliases = assignment.roster_ids
    students |= course.submitters()
    with_work = {each for each in students if course.submitted(each, assignment.name).is_dir()}
    # A student with several ids gets a row for each id that has work, or else one for the roster.
    folders = Counter(aliases.get(student, student) for student in with_work)
    students = with_work | (students - aliases.keys() - folders.keys())
    reader = _GradeReader(
        assignment, LatePolicy(course.config), due, maximum, bool(with_work), folders
    )
    return [
        reader.row(student, marks)
        for student in sorted(students if only is None else students & only)
    ]


def by_any_id(rows: list[GradeRow]) -> dict[str, GradeRow]:
    """Index the rows both by folder name and by roster id."""
    return {row.roster_id: row for row in rows} | {row.student: row for row in rows}


def _stored_maximum(gradebook: Gradebook, lesson: str) -> float:
    try:
        return gradebook.find_notebook(lesson, lesson).max_score
    except MissingEntry:
        return 0.0


@dataclass
class _GradeReader:
    assignment: Assignment
    policy: LatePolicy
    due: datetime | None
    stored_maximum: float
    has_work: bool
    folders: Counter[str]  # How many folders with work each student on the roster has.

    def row(self, student: str, all_marks: dict[str, StudentMarks]) -> GradeRow:
        course, name = self.assignment.course, self.assignment.name
        marks = all_marks.get(student, StudentMarks())
        enrolled_as = self.assignment.roster_ids.get(student, "")
        extension = marks.extension or all_marks.get(enrolled_as, StudentMarks()).extension
        points = self.assignment.points(student) if self.has_work else {}
        maximum = sum(points.values()) if points else self.stored_maximum
        row = GradeRow(
            student, name, Status.MISSING, None, maximum, points=points, enrolled_as=enrolled_as
        )
        submitted, autograded = course.submitted(student, name), course.autograded(student, name)
        if not student_files(submitted):
            return replace(row, message="Nothing was handed in.")
        origin = Origin.read(submitted)
        row = replace(row, late=bool(origin.late and not extension))
        record = GradingRecord.read(autograded)
        if record and record.status is Status.UNREADABLE and record.matches(submitted):
            return replace(row, status=record.status, message=record.message, record=record)
        if why := self._stale_reason(student, record, marks):
            return replace(row, status=Status.UNGRADED, message=why)
        status, message = (record.status, record.message) if record else (Status.GRADED, "")
        row = replace(row, status=status, message=message, record=record, comments=marks.comments)
        row = self._with_lateness(_with_marks(row, marks), submitted, origin, extension)
        if self.folders[row.roster_id] > 1:
            row = _under_review(row, _TWO_FOLDERS.format(row.roster_id))
        return self._with_acceptance(row, marks)

    def _stale_reason(self, student: str, record: GradingRecord | None, marks: StudentMarks) -> str:
        """Return the reason why the work must be graded again, or "" if its grade is current."""
        assignment, course, name = self.assignment, self.assignment.course, self.assignment.name
        if blocking_error := assignment.blocking_error(student):
            return blocking_error
        submitted, autograded = course.submitted(student, name), course.autograded(student, name)
        notebook = autograded / f"{name}.ipynb"
        run = f"Run `{command('hostwait', 'grade', name)}`."
        if not notebook.is_file():
            return f"It has not been graded. {run}"
        if record:
            if not record.matches(submitted):
                return f"The work has changed since it was graded. {run}"
            if record.lesson_digest != assignment.digest(student):
                return f"The lesson or the limits have changed since it was graded. {run}"
        elif course.uses_hostwait or (autograded / RECORD).exists():
            return f"Its {RECORD} is missing or damaged. {run}"
        else:  # Plain nbgrader graded it and wrote no record, so compare modification times.
            inputs = [*student_files(submitted), *student_files(course.source / name)]
            if any(path.lstat().st_mtime > notebook.stat().st_mtime for path in inputs):
                return f"The work or the lesson is newer than its grade. {run}"
        tests = assignment.tests(student)
        stored = {cell: mark.auto for cell, mark in marks.cells.items() if cell in tests}
        agrees = stored == record.earned if record else None not in stored.values()
        if not agrees or not assignment.points(student).keys() <= marks.cells.keys():
            return f"The gradebook does not hold its scores. {run}"
        return ""

    def _with_lateness(
        self, row: GradeRow, submitted: Path, origin: Origin, extension: timedelta
    ) -> GradeRow:
        assert row.score is not None, "it has been scored"
        total, is_estimate = row.score, False
        try:
            row = replace(row, handed_in=handed_in_at(submitted))
            is_estimate = timestamp_text(submitted) == origin.estimate
        except UncertainTime:
            row = _under_review(row, _UNCERTAIN) if self.due else row
        except ValueError:
            # A version 1 record already has this message.
            row = row if _NO_DATE in row.message else _under_review(row, _NO_DATE)
        if not self.due:
            return row
        seconds = (row.handed_in - self.due - extension).total_seconds() if row.handed_in else 0.0
        if is_estimate and origin.late is not None and (seconds > 0) != row.late:
            # The LMS said only "late" or "on time", and the due date has changed since then.
            penalty_if_late = self.policy.penalty(row.roster_id, total, max(seconds, 1.0))
            if penalty_if_late and not extension:
                verdict = "late" if row.late else "on time"
                row = _under_review(row, _DUE_DATE_MOVED.format(verdict=verdict))
            seconds = 1.0 if row.late else 0.0
        penalty = self.policy.penalty(row.roster_id, total, seconds)
        return replace(row, score=round(total - penalty, 6), late=seconds > 0, late_penalty=penalty)

    def _with_acceptance(self, row: GradeRow, marks: StudentMarks) -> GradeRow:
        if row.status is not Status.REVIEW or not row.record:
            return row
        accepted = bool(row.message) and row.record.accepted == row.message
        if row.record.version == 1:
            # In version 1 a manual mark accepted a review. Written answers always need a mark, so
            # only a mark on a test counts.
            tests = self.assignment.tests(row.student)
            accepted |= any(marks.cells[test].manual is not None for test in tests)
        return replace(row, status=Status.GRADED, accepted=True) if accepted else row


def _with_marks(row: GradeRow, marks: StudentMarks) -> GradeRow:
    """Return the row with the gradebook's marks filled in, before any late penalty."""
    cells = {cell: marks.cells[cell] for cell in row.points}
    return replace(
        row,
        score=round(sum(mark.score for mark in cells.values()), 6),
        needs_manual_grade=any(mark.needs_manual_grade for mark in cells.values()),
        scores={
            cell: None if mark.auto is None and mark.manual is None else mark.score
            for cell, mark in cells.items()
        },
        overridden={
            cell: mark.auto
            for cell, mark in cells.items()
            if mark.manual is not None or mark.score != (mark.auto or 0)
        },
    )


def _under_review(row: GradeRow, cause: str) -> GradeRow:
    return replace(row, status=Status.REVIEW, message=f"{cause} {row.message}".strip())
