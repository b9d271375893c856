"""Checks a lesson before it is released. Each check returns a list of error messages."""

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
_TAG_HINT = f"If that is deliberate, give the cell the tag `{INTENDED}`."

# Also matches misspelled markers. nbgrader ignores those, and so would release the text inside.
_MARKER = re.compile(
    r"(?:#{1,9}|===)[ \t]*(?:BEGIN|START|END)[ \t_-]*"
    r"(?:SOLUTIONS?|HIDDEN[ \t_-]*TESTS?|MARK[ \t_-]*SCHEME)\b",
    re.IGNORECASE,
)
_REGION_LINE = re.compile(r"^.*(?:BEGIN|END) SOLUTION.*$", re.MULTILINE)
_MIN_ANSWER_LENGTH = 20  # Characters. A shorter answer may appear elsewhere by chance.


def _is_intended(cell: Cell) -> bool:
    return INTENDED in cell.node["metadata"].get("tags", [])


def check_source(lesson: Lesson) -> list[str]:
    errors = []
    for cell in (cell for cell in lesson.cells if not _is_intended(cell)):
        metadata = cell.node["metadata"].get("nbgrader", {})
        if metadata.get("grade") or metadata.get("task"):
            if not cell.points:
                errors.append(f"{cell.id} is worth 0 points. Set its Points. {_TAG_HINT}")
        elif cell.role is Role.ANSWER and not _is_tested(lesson, cell):
            errors.append(f"No test follows the answer cell {cell.id}. Add one. {_TAG_HINT}")
    return errors


def _is_tested(lesson: Lesson, answer: Cell) -> bool:
    """Several answer cells may share the tests that come after the last of them."""
    return any(cell.role is Role.TEST for cell in lesson.cells[lesson.cells.index(answer) :])


def check_by_grading(assignments: Sequence[Assignment]) -> Iterator[list[str]]:
    """Grade each lesson like a submission: once with model answers, and once with blank ones."""
    if not assignments:
        return
    first, references = assignments[0], [assignment.shared_lesson for assignment in assignments]
    # This is the instructor's own code, so it may run on a machine that has no sandbox.
    runner = first.settings.runner(first.course.directory, references, not unavailable())
    with ThreadPoolExecutor(cores()) as pool, runner:
        yield from pool.map(lambda assignment: _run(runner, assignment), assignments)


def _run(runner: Runner, assignment: Assignment) -> list[str]:
    lesson, cells = assignment.shared_lesson, read_cells(assignment.source)
    answers = {cell.id: cell.source for cell in lesson.cells if cell.is_editable}
    stubs = [replace(cell, source=answers.get(cell.grade_id, cell.source)) for cell in cells]
    try:
        model, blank = (
            runner.run_rebuilt(lesson, rebuild_cells(lesson, each, assignment.source.name), {})
            for each in (cells, stubs)
        )
    except UserError as error:
        return [str(error)]
    errors = [
        f"The model answer earns {test.earned:g} of {test.points:g} in {test.grade_id}: "
        + test.diagnosis.strip()
        for test in model.tests
        if not test.passed or test.earned < test.points
    ]
    if model.status is not Status.GRADED:
        errors.append(f"The model answer gets the status {model.status}: {model.message}")
    intended = {cell.id for cell in lesson.cells if _is_intended(cell)}
    return errors + [
        f"A blank notebook earns {test.earned:g} in {test.grade_id}. Make the test use the answer. "
        + _TAG_HINT
        for test in blank.tests
        if test.earned and test.grade_id not in intended
    ]


def leaked_solutions(source: Path, release: Path) -> list[str]:
    """Search the released cells and files for solution markers and complete model answers."""
    answers = {
        node["metadata"]["nbgrader"]["grade_id"]: text
        for node in load(source)["cells"]
        if node.get("metadata", {}).get("nbgrader", {}).get("solution")
        if len(text := _compact(text_of(node["source"]))) >= _MIN_ANSWER_LENGTH
    }
    errors = []
    for place, text, remedy in _released_texts(release / source.name):
        if marker := _MARKER.search(text):
            errors.append(
                f"{place} would be released with the marker {marker[0]!r} in it. {remedy}"
            )
        else:
            compact = _compact(text)
            errors += [
                f"{place} would be released with the model answer to {name} in it. {remedy}"
                for name, answer in answers.items()
                if answer in compact
            ]
    return errors


def _compact(text: str) -> str:
    return "".join(_REGION_LINE.sub("", text).split())


def _released_texts(notebook: Path) -> Iterator[tuple[str, str, str]]:
    for number, node in enumerate(load(notebook)["cells"], 1):
        if INTENDED not in node["metadata"].get("tags", []):
            name = node["metadata"].get("nbgrader", {}).get("grade_id", f"number {number}")
            remedy = f"Check the cell's type and the spelling of its markers. {_TAG_HINT}"
            yield f"The cell {name}", text_of(node["source"]), remedy
    for path in sorted(notebook.parent.rglob("*")):
        if path != notebook and path.is_file() and path.stat().st_size <= files.MAX_NOTEBOOK_BYTES:
            remedy = "Move it out of the lesson's folder, or add it to c.CourseDirectory.ignore."
            name = path.relative_to(notebook.parent).as_posix()
            yield f"The file {name}", path.read_bytes().decode(errors="replace"), remedy
