"""Reads a lesson's due date, and each student's marks and comments, from nbgrader's gradebook."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nbgrader.api import (
    Assignment,
    BaseCell,
    Comment,
    Grade,
    Gradebook,
    Notebook,
    SubmittedAssignment,
    SubmittedNotebook,
)


@dataclass(frozen=True)
class CellMark:
    """The marks of one cell. `score` includes extra credit."""

    auto: float | None
    manual: float | None
    score: float
    needs_manual_grade: bool


@dataclass
class StudentMarks:
    """One submission's marks and comments by cell. `stored_penalty` may be out of date."""

    cells: dict[str, CellMark] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    extension: timedelta = timedelta()
    stored_penalty: float = 0.0


def due_date(gradebook: Gradebook, lesson: str) -> datetime | None:
    return gradebook.db.query(Assignment.duedate).filter_by(name=lesson).scalar()


def read_marks(gradebook: Gradebook, lesson: str) -> dict[str, StudentMarks]:
    """Read the marks of all students with five queries, however large the class is."""
    db, student = gradebook.db, SubmittedAssignment.student_id
    notebook = (
        db.query(Notebook.id)
        .join(Notebook.assignment)
        .filter(Notebook.name == lesson, Assignment.name == lesson)
        .scalar()
    )

    def entries(table: type[Grade | Comment], *columns: object) -> list[tuple]:
        return (
            db.query(student, BaseCell.name, *columns)
            .select_from(table)
            .join(table.cell)
            .join(table.notebook)
            .join(SubmittedNotebook.assignment)
            .filter(SubmittedNotebook.notebook_id == notebook)
            .all()
        )

    found: dict[str, StudentMarks] = defaultdict(StudentMarks)
    columns = Grade.auto_score, Grade.manual_score, Grade.score, Grade.needs_manual_grade
    for who, cell, *values in entries(Grade, *columns):
        found[who].cells[cell] = CellMark(*values)
    for who, cell, comment in entries(Comment, Comment.comment):
        if comment:
            found[who].comments[cell] = comment
    for who, extension in (
        db.query(student, SubmittedAssignment.extension)
        .join(SubmittedAssignment.assignment)
        .filter(Assignment.name == lesson)
    ):
        found[who].extension = extension or timedelta()
    for who, penalty in (
        db.query(student, SubmittedNotebook.late_submission_penalty)
        .join(SubmittedAssignment.notebooks)
        .filter(SubmittedNotebook.notebook_id == notebook)
    ):
        found[who].stored_penalty = penalty or 0.0
    return dict(found)
