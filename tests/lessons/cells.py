"""Runs a lesson's real cells in this process, which spares each answer a kernel of its own."""

import contextlib
import io
import itertools
import linecache
import sys
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType

import nbformat
import pytest

import hostwait
from hostwait import lessons, simulator
from hostwait.checks import CheckFailed

NAMES = lessons.names(lessons.SOURCE)
_numbers = itertools.count(1)
# Dynamo looks a function's globals up through its module, and keeps the first that it finds.
_MAIN = ModuleType("__main__")


@cache
def cells(lesson, folder=lessons.SOURCE):
    return nbformat.read(lessons.notebook_path(folder, lesson), as_version=4).cells


def code_cells(lesson, folder=lessons.SOURCE):
    return [cell for cell in cells(lesson, folder) if cell.cell_type == "code"]


@dataclass
class Exercise:
    prompt: str
    answer: nbformat.NotebookNode
    tests: list = field(default_factory=list)


@cache
def exercises(lesson, folder=lessons.SOURCE):
    """The autograded exercises, by name."""
    found, prompt = {}, ""
    for cell in cells(lesson, folder):
        role = cell.metadata.nbgrader
        if cell.cell_type == "markdown":
            prompt = cell.source
        elif role.solution and not cell.id.startswith("predict_"):
            found[cell.id] = exercise = Exercise(prompt, cell)
        elif role.grade:
            exercise.tests.append(cell)
    return found


@cache
def sample_answers(lesson):
    """Model-written answers, by exercise. test_answers.py describes them."""
    path = Path(__file__).parent / "answers" / f"{lesson}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


@contextlib.contextmanager
def kernel():
    """Yields a function that runs a cell and returns what it printed."""
    namespace = vars(_MAIN)
    for name in [name for name in namespace if not name.startswith("__")]:
        del namespace[name]
    namespace["display"] = print

    def run(source):
        if source.startswith("%%"):
            return ""
        source = source.replace("%load_ext hostwait", "")
        file = f"cell_{next(_numbers)}.py"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        simulator.finish_queued_work()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(source, file, "exec"), namespace)
        return printed.getvalue()

    with hostwait.simulate(), pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", _MAIN)
        yield run


def failures(lesson, name, answer, folder=lessons.SOURCE):
    """The failed tests of one exercise, by cell id, when no other exercise has been run."""
    return dict(each_failure(lesson, name, answer, folder))


def share_earned(lesson, name, failed):
    points = {cell.id: cell.metadata.nbgrader.points for cell in exercises(lesson)[name].tests}
    return sum(points[cell] for cell in points if cell not in failed) / sum(points.values())


def each_failure(lesson, name, answer, folder=lessons.SOURCE):
    with kernel() as run:
        for cell in code_cells(lesson, folder):
            if cell.id == name:
                break
            if cell.id == "setup" or cell.id.startswith("given_"):
                run(cell.source)
        run(answer)
        for cell in exercises(lesson, folder)[name].tests:
            try:
                run(cell.source)
            except CheckFailed as error:
                yield cell.id, error


def trial_unless(is_in_ci, *values, **options):
    """Parameters of a test that `make test` runs only for some, and `make trials` for the rest."""
    return pytest.param(*values, marks=() if is_in_ci else pytest.mark.trial, **options)
