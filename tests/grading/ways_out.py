"""Reads each student's score from every kind of export and feedback, to compare them."""

import csv
import re

from nbgrader.apps import ExportApp

from hostwait.classroom.grading import result_writer
from hostwait.classroom.plugins.final_scores import FinalScores
from hostwait.lms.export import report
from hostwait.lms.gradescope.run import as_results


def from_hostwait_export(room):
    return {who: float(line["score"]) for who, line in room.exported().items() if line["score"]}


def from_nbgrader_export(room):
    course, path = room.course, room.root / "grades.csv"
    app = ExportApp(config=course.config, log_level="ERROR")
    app.coursedir = course.directory
    with course.gradebook() as gradebook:
        FinalScores(parent=app, to=str(path), assignment=[room.lesson]).export(gradebook)
    lines = csv.DictReader(path.read_text().splitlines())
    return {line["student_id"]: float(line["score"]) for line in lines if line["score"]}


def from_feedback(room):
    """The totals of the pages, as `nbgrader release_feedback` and `export --feedback` send them."""
    result_writer.refresh_feedback(room.course, room.lesson)
    pages = {path.parts[-3]: path for path in room.root.glob(f"feedback/*/{room.lesson}/*.html")}
    total = re.compile(r'<h1>[^<]*<span class="score">([\d.]+) / ')
    found = {who: total.search(path.read_text("utf-8")) for who, path in pages.items()}
    return {who: float(match[1]) for who, match in found.items() if match}


def assert_one_number(room):
    """Asserts that every kind of export gives the same scores, and returns them."""
    scores, rows = from_hostwait_export(room), room.current_rows()
    assert from_nbgrader_export(room) == scores
    summary = report.summarise(room.course, room.lesson, list(rows.values()))
    scaled = [scores[who] * summary.max_score / rows[who].max_score for who in sorted(scores)]
    assert summary.scores == [round(score, 6) for score in scaled]
    assert from_feedback(room) == scores
    for who, row in rows.items():
        # Gradescope handles manual marks and late penalties itself, so it gets only the tests'
        # points.
        given = as_results(row, {}, "visible").get("score")
        if row.status in ("review", "ungraded", "unreadable"):
            assert given is None and who not in scores
        elif who in scores and not row.overridden and not row.late_penalty:
            assert given == scores[who]
    return scores
