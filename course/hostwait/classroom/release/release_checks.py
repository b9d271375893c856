"""What a lesson must satisfy before students see it. Each function returns the faults it finds."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from hostwait.classroom.assignment import Assignment
from hostwait.classroom.plugins.grade_submission import cores
from hostwait.errors import UserError
from hostwait.notebooks import files
from hostwait.notebooks.lesson import Cell, Lesson, Role
from hostwait.notebooks.reading import load, read_cells, text_of
from hostwait.notebooks.submission import rebuild_cells
from hostwait.runner.grader.run import Runner
from hostwait.runner.outcome import Status
from hostwait.runner.sandbox import unavailable

INTENDED = "intended"
_OR_TAG = f"If that is meant, give the cell the tag `{INTENDED}`."

# Looser than nbgrader's markers, since one that is misspelt leaves its region in the release.
_MARKER = re.compile(
    r"(?:#{1,9}|===)[ \t]*(?:BEGIN|START|END)[ \t_-]*"
    r"(?:SOLUTIONS?|HIDDEN[ \t_-]*TESTS?|MARK[ \t_-]*SCHEME)\b",
    re.IGNORECASE,
)
_REGION_LINE = re.compile(r"^.*(?:BEGIN|END) SOLUTION.*$", re.MULTILINE)
_LONG_ENOUGH = 20  # Characters. A shorter answer may stand elsewhere by chance.


def _is_intended(cell: Cell) -> bool:
    return INTENDED in cell.node["metadata"].get("tags", [])


def check_source(lesson: Lesson) -> list[str]:
    faults = []
    for cell in (cell for cell in lesson.cells if not _is_intended(cell)):
        marks = cell.node["metadata"].get("nbgrader", {})
        if marks.get("grade") or marks.get("task"):
            if not cell.points:
                faults.append(f"{cell.id} is worth 0 points. Set its Points. {_OR_TAG}")
        elif cell.role is Role.ANSWER and not _is_tested(lesson, cell):
            faults.append(f"No test follows the answer cell {cell.id}. Add one. {_OR_TAG}")
    return faults


def _is_tested(lesson: Lesson, answer: Cell) -> bool:
    """Several answer cells may share the tests that come after the last of them."""
    return any(cell.role is Role.TEST for cell in lesson.cells[lesson.cells.index(answer) :])


def check_by_grading(assignments: Sequence[Assignment]) -> Iterator[list[str]]:
    """Grades each lesson's model answers and its blanks, exactly as students' work is graded."""
    if not assignments:
        return
    first, references = assignments[0], [assignment.common for assignment in assignments]
    # It is the instructor's own code, so a machine with no sandbox may still check it.
    runner = first.settings.runner(first.course.directory, references, not unavailable())
    with ThreadPoolExecutor(cores()) as pool, runner:
        yield from pool.map(lambda assignment: _run(runner, assignment), assignments)


def _run(runner: Runner, assignment: Assignment) -> list[str]:
    lesson, cells = assignment.common, read_cells(assignment.source)
    answers = {cell.id: cell.source for cell in lesson.cells if cell.is_learners}
    stubs = [replace(cell, source=answers.get(cell.grade_id, cell.source)) for cell in cells]
    try:
        model, blank = (
            runner.run_rebuilt(lesson, rebuild_cells(lesson, each, assignment.source.name), {})
            for each in (cells, stubs)
        )
    except UserError as error:
        return [str(error)]
    faults = [
        f"The model answer earns {test.earned:g} of {test.points:g} in {test.grade_id}: "
        + test.diagnosis.strip()
        for test in model.tests
        if not test.passed or test.earned < test.points
    ]
    if model.status is not Status.GRADED:
        faults.append(f"The model answer gets the status {model.status}: {model.message}")
    intended = {cell.id for cell in lesson.cells if _is_intended(cell)}
    return faults + [
        f"A blank notebook earns {test.earned:g} in {test.grade_id}. Make the test use the answer. "
        + _OR_TAG
        for test in blank.tests
        if test.earned and test.grade_id not in intended
    ]


def leaked_solutions(source: Path, release: Path) -> list[str]:
    """Looks for markers and whole model answers in every cell and file that students would get."""
    answers = {
        node["metadata"]["nbgrader"]["grade_id"]: text
        for node in load(source)["cells"]
        if node.get("metadata", {}).get("nbgrader", {}).get("solution")
        if len(text := _squashed(text_of(node["source"]))) >= _LONG_ENOUGH
    }
    faults = []
    for place, text, remedy in _texts(release / source.name):
        if marker := _MARKER.search(text):
            faults.append(
                f"{place} would be released with the marker {marker[0]!r} in it. {remedy}"
            )
        else:
            squashed = _squashed(text)
            faults += [
                f"{place} would be released with the model answer to {name} in it. {remedy}"
                for name, answer in answers.items()
                if answer in squashed
            ]
    return faults


def _squashed(text: str) -> str:
    return "".join(_REGION_LINE.sub("", text).split())


def _texts(notebook: Path) -> Iterator[tuple[str, str, str]]:
    for number, node in enumerate(load(notebook)["cells"], 1):
        if INTENDED not in node["metadata"].get("tags", []):
            name = node["metadata"].get("nbgrader", {}).get("grade_id", f"number {number}")
            remedy = f"Check the cell's type and the spelling of its markers. {_OR_TAG}"
            yield f"The cell {name}", text_of(node["source"]), remedy
    for path in sorted(notebook.parent.rglob("*")):
        if path != notebook and path.is_file() and path.stat().st_size <= files.MAX_NOTEBOOK_BYTES:
            remedy = "Move it out of the lesson's folder, or add it to c.CourseDirectory.ignore."
            name = path.relative_to(notebook.parent).as_posix()
            yield f"The file {name}", path.read_bytes().decode(errors="replace"), remedy
