"""Parses a lesson's notebook into exercises. Each is an answer cell and the tests after it."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any

from hostwait.errors import UserError
from hostwait.notebooks import files
from hostwait.notebooks.names import first_line, names, statements
from hostwait.notebooks.reading import Unreadable, load, text_of
from hostwait.regions import HIDDEN_TESTS, MARK_SCHEME, SOLUTION, regions


class Role(Enum):
    PROSE = auto()
    GIVEN = auto()  # `setup` and `given_*`: always run.
    DEMONSTRATION = auto()  # Runs only if other code uses a name that it defines.
    PREDICTION = auto()
    ANSWER = auto()
    WRITTEN = auto()  # An answer in words.
    TEST = auto()


@dataclass(frozen=True, eq=False)
class Cell:
    id: str
    role: Role
    source: str
    node: Mapping[str, Any] = field(repr=False)  # The cell as the notebook stores it.

    @property
    def is_code(self) -> bool:
        return self.role not in (Role.PROSE, Role.WRITTEN)

    @property
    def is_editable(self) -> bool:
        return self.role in (Role.PREDICTION, Role.ANSWER, Role.WRITTEN)

    @property
    def checksum(self) -> str | None:
        return _nbgrader(self.node).get("checksum")

    @property
    def points(self) -> float:
        return float(_nbgrader(self.node).get("points", 0))

    @cached_property
    def released(self) -> str:
        """The source that learners receive, without hidden tests and mark schemes."""
        lines = self.source.split("\n")
        removed = [*regions(lines, HIDDEN_TESTS), *regions(lines, MARK_SCHEME)]
        return "\n".join(line for at, line in enumerate(lines) if not any(at in r for r in removed))

    @cached_property
    def visible_lines(self) -> int | None:
        """The number of lines before the first partly or fully hidden statement, or None."""
        hidden = regions(self.source.split("\n"), HIDDEN_TESTS)
        if not hidden:
            return None
        marker = hidden[0].start
        body = statements(self.source)
        if body is None:
            return 0
        starts = [first_line(each) - 1 for each in body if (each.end_lineno or 0) > marker]
        return min([marker, *starts])


@dataclass(frozen=True, eq=False)
class Exercise:
    name: str
    answer: Cell | None  # None for tests that no answer cell precedes.
    tests: list[Cell]
    defines: frozenset[str]  # The names that the answer defines and the tests use.

    @property
    def points(self) -> float:
        return sum(test.points for test in self.tests)


class Lesson:
    """The instructor's notebook, from source/ or release/. Submissions are rebuilt from it.

    `support` holds the files that its cells may open, by relative path.
    """

    def __init__(
        self, name: str, notebook: Mapping[str, Any], support: Mapping[str, Path] | None = None
    ) -> None:
        self.name = name
        self.metadata = notebook.get("metadata", {})
        self.support = dict(support or {})
        nodes = notebook["cells"]
        has_setup = any(_nbgrader(node).get("grade_id") == "setup" for node in nodes)
        self.cells = [_cell(node, number, has_setup) for number, node in enumerate(nodes)]
        self.exercises = _exercises(self.cells)
        self.exercise_of = {
            cell: exercise
            for exercise in self.exercises
            for cell in [exercise.answer, *exercise.tests]
            if cell
        }

    @classmethod
    def read(cls, path: Path) -> "Lesson":
        try:
            return cls(path.stem, load(path), files.lesson_files(path.parent))
        except Unreadable as error:
            raise UserError(f"Cannot read the lesson in {path.parent}. {error}") from None


def _nbgrader(node: Mapping[str, Any]) -> Mapping[str, Any]:
    return node.get("metadata", {}).get("nbgrader", {})


def _cell(node: Mapping[str, Any], number: int, has_setup: bool) -> Cell:
    metadata, source = _nbgrader(node), text_of(node["source"])
    name = metadata.get("grade_id") or node.get("id") or f"cell-{number}"
    is_code = node["cell_type"] == "code"
    if metadata.get("solution") and "checksum" not in metadata:
        # This is the instructor's solution. Remove it, so that it never replaces a missing answer.
        source = _without_solution(source, is_code)
    if not is_code:
        role = Role.WRITTEN if metadata.get("solution") else Role.PROSE
    elif metadata.get("solution"):
        role = Role.PREDICTION if name.startswith("predict_") else Role.ANSWER
    elif metadata.get("grade"):
        role = Role.TEST
    elif name == "setup" or name.startswith("given_") or not has_setup:
        role = Role.GIVEN
    else:
        role = Role.DEMONSTRATION
    return Cell(name, role, source, node)


def _without_solution(source: str, is_code: bool) -> str:
    stub = ["# YOUR CODE HERE", "raise NotImplementedError()"] if is_code else ["YOUR ANSWER HERE"]
    lines = source.split("\n")
    solutions = regions(lines, SOLUTION)
    for region in reversed(solutions):
        marker = lines[region.start]
        indent = marker.removesuffix(marker.lstrip())
        lines[region.start : region.stop] = [indent + line for line in stub]
    return "\n".join(lines if solutions else stub)


def _exercises(cells: list[Cell]) -> list[Exercise]:
    tests: dict[Cell | None, list[Cell]] = {}
    answer = None
    for cell in cells:
        if cell.role is Role.ANSWER:
            answer = cell
        elif cell.role is Role.TEST:
            tests.setdefault(answer, []).append(cell)
    supplied = set(vars(builtins)).union(
        *(names(cell.source).binds for cell in cells if cell.role in (Role.GIVEN, Role.TEST))
    )
    exercises = []
    for answer, its_tests in tests.items():
        used = frozenset().union(*(names(test.source).uses for test in its_tests))
        stub = names(answer.source if answer else "")
        defined = stub.binds - stub.imports
        name = (answer or its_tests[0]).id
        defines = (used | {name}) & defined or defined or used - supplied
        exercises.append(Exercise(name, answer, its_tests, defines))
    return exercises
