"""Chooses the tests to check a notebook with: the packaged lesson's, or the notebook's own."""

from pathlib import Path
from typing import Any

from hostwait import lessons
from hostwait.notebooks.lesson import Lesson, Role
from hostwait.notebooks.other_releases import matches_checksum
from hostwait.notebooks.reading import SubmittedCell, Unreadable, load, text_of


def packaged_name(path: Path) -> str | None:
    known = lessons.packaged()
    return next((name for name in known if name in path.name or name == path.parent.name), None)


def reference_lesson(path: Path) -> tuple[Lesson | None, bool]:
    """Return the lesson to check a notebook against (or None), and whether it is the packaged one.

    An instructor's variation or an older release is checked with its own tests, if they are intact.
    """
    name = packaged_name(path)
    packaged = Lesson.read(lessons.notebook_path(lessons.RELEASE, name)) if name else None
    own = _lesson_from_notebook(path, packaged)
    return (own, False) if own else (packaged, True)


def _lesson_from_notebook(path: Path, packaged: Lesson | None) -> Lesson | None:
    try:
        notebook = load(path)
        # Keyed by grade_id, so a cell that was pasted twice counts once.
        nodes = {_marks(node)["grade_id"]: node for node in notebook["cells"] if _marks(node)}
        blanks = [cell.node for cell in packaged.cells if cell.is_editable] if packaged else []
        by_checksum = {_marks(node)["checksum"]: node for node in blanks}
        cells = [by_checksum.get(_marks(node).get("checksum"), node) for node in nodes.values()]
        own = Lesson(packaged.name if packaged else path.stem, {**notebook, "cells": cells})
        locked = _locked_cells(own)
        if not own.exercises or (packaged and locked.keys() <= _locked_cells(packaged).keys()):
            return None
        code = [node for node in locked.values() if node["cell_type"] == "code"]
        tests = [cell.node for cell in own.cells if cell.role is Role.TEST]
        return own if all(map(_is_as_released, [*code, *tests])) else None
    except (Unreadable, LookupError, TypeError, AttributeError, ValueError):
        return None  # The grader reports or repairs the damage when it reads the notebook.


def _is_as_released(node: Any) -> bool:
    marks, is_code = _marks(node), node["cell_type"] == "code"
    cell = SubmittedCell(text_of(node["source"]), is_code, marks["grade_id"], marks=marks)
    return matches_checksum(cell)


def _marks(node: Any) -> dict[str, Any]:
    return node["metadata"].get("nbgrader", {})


def _locked_cells(lesson: Lesson) -> dict[str, Any]:
    """The cells that a learner cannot edit, by their checksums."""
    nodes = (cell.node for cell in lesson.cells)
    return {_marks(node)["checksum"]: node for node in nodes if _marks(node).get("locked")}
