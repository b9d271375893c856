"""Grades one submission in Gradescope's container, in the same way as `hostwait grade`."""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hostwait.classroom.assignment import Assignment
from hostwait.classroom.course import Course
from hostwait.classroom.grading import autograde, results
from hostwait.classroom.grading.results import GradeRow, Status, Verdict
from hostwait.classroom.reference import released_notebook
from hostwait.notebooks import files
from hostwait.notebooks.lesson import Lesson, Role
from hostwait.notebooks.names import statements
from hostwait.runner import sandbox

_STUDENT = "student"
_WHEN_SHOWN = {
    "after_due_date": "Their results, and your total, are shown after the due date.",
    "after_published": "Their results, and your total, are shown when grades are published.",
    "hidden": "Their results are not shown.",
}


def main(root: Path) -> None:
    """Write results.json. If grading fails, write nothing: Gradescope shows an error, not 0."""
    started = time.monotonic()
    settings = root / "source"
    no_sandbox = sandbox.unavailable()
    # Gradescope shows standard output to instructors only.
    if no_sandbox and (settings / "sandbox").read_text("utf-8").strip() != "optional":
        sys.exit(
            f"The submission was not graded, because it cannot be sandboxed here: {no_sandbox}. "
            "It could read the lesson's solutions and change its own result. To accept that, "
            "build the autograder again with `hostwait gradescope LESSON --no-sandbox`."
        )
    if no_sandbox:
        print(
            f"Grading WITHOUT hostwait's sandbox: {no_sandbox}. The submission stays inside this "
            "container, but could read the lesson's solutions and hidden tests, and the results."
        )
    else:
        print("Grading inside hostwait's sandbox.")
    hidden_results = (settings / "hidden-results").read_text("utf-8").strip()
    with tempfile.TemporaryDirectory() as scratch:
        course = Course(shutil.copytree(settings / "course", Path(scratch, "course")))
        [lesson] = course.lessons()
        _copy_submission(root / "submission", course.submitted(_STUDENT, lesson))
        [graded] = autograde.grade(
            course, [lesson], autograde.GradingOptions(1, sandbox=not no_sandbox)
        )
        [row] = graded.rows
        if row.status is Status.UNGRADED:
            sys.exit(f"The submission was not graded. {row.message}")
        visible_parts = {}
        if hidden_results != "visible" and _has_score(row):
            visible_parts = _visible_parts(Assignment(course, lesson), row, not no_sandbox)
    print(f"Status: {row.status}. {row.message}", *graded.warnings, sep="\n")
    if row.status is Status.REVIEW:
        print(f"No score was given. The tests alone would give {row.score:g}. Grade it by hand.")
    report = {
        **as_results(row, visible_parts, hidden_results),
        "execution_time": round(time.monotonic() - started),
        "extra_data": {"status": row.status, "sandbox": not no_sandbox},
    }
    (root / "results").mkdir(exist_ok=True)
    (root / "results" / "results.json").write_text(json.dumps(report, indent=1), encoding="utf-8")


def _has_score(row: GradeRow) -> bool:
    """Whether there is a score to show. Written answers are marked separately, in Gradescope."""
    return row.score is not None and row.status is not Status.REVIEW


def _visible_parts(
    assignment: Assignment, row: GradeRow, sandboxed: bool
) -> dict[str, Verdict | None]:
    """Map each test that has a hidden part to the result of its visible part, or None.

    The results come from a run of the released lesson, so they reveal nothing about hidden tests.
    """
    course, full = assignment.course, assignment.shared_lesson
    notebook = released_notebook(course.directory, course.config, assignment.source)
    released = Lesson(full.name, notebook, full.support)
    with assignment.settings.runner(course.directory, [released], sandboxed) as runner:
        outcome = runner.run(released, course.submitted(row.student, full.name))
    results = {test.grade_id: test for test in outcome.tests}
    return {
        cell.id: results.get(cell.id) if statements(cell.released) != [] else None
        for cell in full.cells
        if cell.role is Role.TEST and cell.visible_lines is not None
    }


def _copy_submission(submission: Path, folder: Path) -> None:
    """Copy the work without any timestamp.txt, since Gradescope applies the late policy itself."""
    folder.mkdir(parents=True)
    work = {
        path.relative_to(submission).as_posix(): path
        for path in results.student_files(submission)
        if files.is_regular_file(path)
    }
    files.copy(work, folder)


def as_results(
    row: GradeRow, visible_parts: Mapping[str, Verdict | None], hidden_results: str
) -> dict[str, Any]:
    """Build results.json, as specified in docs/specs.md of gradescope/autograder_samples."""
    repairs = row.record.repairs if row.record else []
    messages = [row.message]
    if repairs:
        messages.append("\n".join(["The notebook was repaired before it was graded:", *repairs]))
    # The default format would read a student's file name as HTML.
    formats = {"output_format": "text", "test_output_format": "text"}
    if not row.record or not _has_score(row):
        messages.append(
            "This submission has no score. Fix it and submit again, or ask your instructor."
        )
        # Gradescope requires either a total or a list of tests that each have a score.
        return {"output": "\n\n".join(filter(None, messages)), **formats, "tests": []}
    entries = []
    for test in row.record.tests:
        if part := visible_parts.get(test.grade_id):
            entries.append(_entry(part, f"{test.grade_id} (visible part)", "visible"))
        visibility = hidden_results if test.grade_id in visible_parts else "visible"
        points = {"score": test.earned, "max_score": test.points}
        entries.append(_entry(test, test.grade_id, visibility) | points)
    if shown := [each["status"] for each in entries if each["visibility"] == "visible"]:
        kind = "visible tests" if visible_parts else "tests"
        messages.append(f"{shown.count('passed')} of {len(shown)} {kind} passed.")
    if visible_parts:
        messages.append(f"Hidden tests: {len(visible_parts)}. {_WHEN_SHOWN[hidden_results]}")
    return {
        "score": sum(test.earned for test in row.record.tests),
        "output": "\n\n".join(filter(None, messages)),
        **formats,
        "tests": entries,
    }


def _entry(test: Verdict, name: str, visibility: str) -> dict[str, Any]:
    return {
        "name": name,
        "status": "passed" if test.passed else "failed",
        "output": test.diagnosis,
        "tags": [test.exercise],
        "visibility": visibility,
    }


if __name__ == "__main__":
    main(Path(sys.argv[1]))
