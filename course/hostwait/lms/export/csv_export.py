"""Writes grades as a plain CSV, with one row for each student and lesson."""

import csv
import io
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import multimode

from nbgrader.api import Student

from hostwait.classroom.course import Course
from hostwait.classroom.grading import results
from hostwait.classroom.grading.results import Status
from hostwait.classroom.spreadsheet import escape_formula
from hostwait.lms.roster.importer import list_ids

COLUMNS = (
    *("student", "lesson", "status", "score", "max_score", "late", "late_penalty"),
    *("needs_manual_grade", "first_name", "last_name", "email", "message"),
)
Grades = dict[str, list[results.GradeRow]]


@dataclass
class Export:
    text: str
    notes: list[str] = field(default_factory=list)
    lessons: list[str] = field(default_factory=list)


def handed_in(course: Course, wanted: str | None) -> Grades:
    """Return the grade rows of the lesson `wanted`, or of every lesson that has submissions."""
    grades = {lesson: results.rows(course, lesson) for lesson in course.lessons(wanted)}
    return {
        lesson: rows
        for lesson, rows in grades.items()
        if wanted or any(row.status is not Status.MISSING for row in rows)
    }


def usual_maximum(rows: list[results.GradeRow]) -> float:
    """Return the most common maximum score. It varies if a student's exam key was edited."""
    return max(multimode(row.max_score for row in rows), default=0.0)


def to_csv(course: Course, wanted: str | None) -> Export:
    grades = handed_in(course, wanted)
    notes = [] if grades else ["Nothing has been handed in yet."]
    grades = grades or {lesson: results.rows(course, lesson) for lesson in course.lessons()}
    with course.gradebook() as gradebook:
        query = gradebook.db.query(Student.id, Student.first_name, Student.last_name, Student.email)
        details = {student: [text or "" for text in rest] for student, *rest in query}
    grid = [list(COLUMNS)]
    for lesson, rows in grades.items():
        for row in rows:
            grid.append(
                [
                    *(escape_formula(row.roster_id), escape_formula(lesson), row.status),
                    *map(_points, (row.final_score, row.max_score)),
                    "yes" if row.late else "",
                    _points(None if row.withheld else row.late_penalty or None),
                    "yes" if row.needs_manual_grade else "",
                    *map(escape_formula, [*details.get(row.roster_id, ["", "", ""]), row.message]),
                ]
            )
        notes += [f"{lesson}: {note}" for note in withheld_notes(rows)]
    return Export(csv_text(grid, ","), notes)


def withheld_notes(rows: list[results.GradeRow]) -> list[str]:
    """Return a line for each reason why submitted work has no score, listing the students."""
    students = defaultdict(list)
    for row in rows:
        if row.withheld and row.status is not Status.MISSING:
            students[row.withheld.rstrip(".")].append(row.roster_id)
    return [f"Not filled in ({why}): {list_ids(who)}." for why, who in students.items()]


def _points(points: float | None) -> str:
    return "" if points is None else f"{points:.10g}"


def csv_text(grid: list[list[str]], separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(grid)
    return text.getvalue()
