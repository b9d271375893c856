"""Writes one lesson's scores to nbgrader's gradebook, with many submissions per transaction."""

from dataclasses import dataclass, field

from nbformat import from_dict
from nbgrader import utils
from nbgrader.api import Comment, Grade, Gradebook, Student, SubmittedAssignment, SubmittedNotebook
from sqlalchemy.orm import joinedload

from hostwait.classroom.grading.results import GradeRow
from hostwait.runner.outcome import Outcome, Status


@dataclass(frozen=True)
class GradedSubmission:
    student: str
    outcome: Outcome
    is_new_work: bool = True  # False if the same files were graded before.
    was_under_review: bool = False
    earlier_points: dict[str, float] = field(default_factory=dict)  # Last run's maximum per test.


class GradebookWriter:
    """Does the job of nbgrader's SaveAutoGrades, but without a commit for every cell."""

    def __init__(self, gradebook: Gradebook, lesson: str) -> None:
        self.db = gradebook.db
        self.notebook = gradebook.find_notebook(lesson, lesson)

    def save(self, entries: list[GradedSubmission]) -> None:
        """Save in one transaction. Manual marks, extra credit and comments are never changed."""
        for entry in entries:
            submission = self._find(entry.student)
            if entry.outcome.notebook is None:
                self._clear_scores(submission)
                continue
            submission = submission or self._add(entry.student)
            if entry.was_under_review and entry.outcome.status is not Status.REVIEW:
                submission.flagged = False
            self._score(submission, entry)
        self.db.commit()

    def _find(self, student: str) -> SubmittedNotebook | None:
        return (
            self.db.query(SubmittedNotebook)
            .join(SubmittedNotebook.assignment)
            .filter(SubmittedAssignment.student_id == student)
            .filter(SubmittedAssignment.assignment_id == self.notebook.assignment_id)
            .filter(SubmittedNotebook.notebook_id == self.notebook.id)
            .one_or_none()
        )

    def _add(self, student: str) -> SubmittedNotebook:
        if not self.db.query(Student.id).filter_by(id=student).count():
            self.db.add(Student(id=student))
            self.db.flush()
        keys = {"student_id": student, "assignment_id": self.notebook.assignment_id}
        handed_in = self.db.query(SubmittedAssignment).filter_by(**keys).one_or_none()
        notebook = self.notebook
        grades = [Grade(cell_id=cell.id) for cell in notebook.grade_cells + notebook.task_cells]
        notes = [Comment(cell_id=cell.id) for cell in notebook.solution_cells + notebook.task_cells]
        submission = SubmittedNotebook(
            notebook_id=notebook.id,
            assignment=handed_in or SubmittedAssignment(**keys),
            grades=grades,
            comments=notes,
        )
        self.db.add(submission)
        self.db.flush()
        return submission

    def _clear_scores(self, submission: SubmittedNotebook | None) -> None:
        if submission:
            submission.late_submission_penalty = None
            for grade in submission.grades:
                grade.auto_score, grade.needs_manual_grade = None, True

    def _score(self, submission: SubmittedNotebook, entry: GradedSubmission) -> None:
        assert entry.outcome.notebook
        cells = entry.outcome.notebook["cells"]
        scores: dict[str, float | None] = {t.grade_id: t.earned for t in entry.outcome.tests}
        reweighted = {
            test.grade_id
            for test in entry.outcome.tests
            if entry.earlier_points.get(test.grade_id, test.points) != test.points
        }
        present = {cell["metadata"].get("nbgrader", {}).get("grade_id") for cell in cells}
        blank = set()
        for cell in cells:
            metadata = cell["metadata"].get("nbgrader", {})
            if (
                metadata.get("solution")
                and utils.compute_checksum(from_dict(cell)) == metadata["checksum"]
            ):
                blank.add(metadata["grade_id"])
                scores[metadata["grade_id"]] = 0
        notebook = self.notebook
        names = {cell.id: cell.name for cell in notebook.grade_cells + notebook.solution_cells}
        for grade in submission.grades:
            if grade.cell_id not in names:  # A task cell, which is only marked by hand.
                continue
            name = names[grade.cell_id]
            # A cell is absent if it exists only in another student's exam key.
            score = scores.get(name) if name in present else 0
            if grade.manual_score is None:
                grade.needs_manual_grade = score is None
            elif entry.is_new_work or score != grade.auto_score or name in reweighted:
                grade.needs_manual_grade = True  # Keep the mark, but ask for it to be confirmed.
            grade.auto_score = score
        for comment in submission.comments:
            comment.auto_comment = "No response." if names.get(comment.cell_id) in blank else None

    def sync(self, rows: list[GradeRow]) -> None:
        """Copy timestamps, late penalties and review flags to the gradebook, for Formgrader."""
        query = self.db.query(SubmittedNotebook).filter_by(notebook_id=self.notebook.id)
        stored = {
            submission.assignment.student_id: submission
            for submission in query.options(joinedload(SubmittedNotebook.assignment))
        }
        for row in rows:
            if (submission := stored.get(row.student)) is None:
                continue
            if row.status is Status.MISSING:
                self._clear_scores(submission)
            elif row.score is not None:
                submission.assignment.timestamp = row.handed_in
                submission.late_submission_penalty = row.late_penalty or None
                submission.flagged |= row.status is Status.REVIEW
        self.db.commit()

    def unflag(self, students: list[str]) -> None:
        for submission in filter(None, map(self._find, students)):
            submission.flagged = False
        self.db.commit()
