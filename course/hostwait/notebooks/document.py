"""Writes out a rebuilt notebook and its outputs in Jupyter's format."""

import copy
import re
from typing import Any

from hostwait.notebooks import pictures
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.outputs import Output
from hostwait.notebooks.rebuilt import RebuiltCell, RebuiltNotebook, RunPolicy

# Raw HTML, or a link or picture, which could hold script or call on another machine.
_ACTIVE = re.compile(r"<[^\s=\d]|\]\s*[(:]|\\href|\\require")
_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOTES = "autograder-notes"
_HEADING = "**Notes from the autograder**\n\n"


def escape_markup(markdown: str) -> str:
    """A learner's Markdown, as a block of plain text if Formgrader would otherwise obey it."""
    parts = pictures.REFERENCE.split(markdown)  # Text and pictures, by turns.
    if not _ACTIVE.search(" ".join(parts[::2])):
        return markdown
    parts[::2] = ["\n".join(f"    {line}" for line in part.splitlines()) for part in parts[::2]]
    return "\n\n".join(part for part in parts if part.strip())


def with_note(notebook: dict[str, Any], note: str) -> dict[str, Any]:
    """A graded notebook with one more paragraph in its first cell, which holds the notes."""
    cells = notebook["cells"]
    if not cells or cells[0]["id"] != _NOTES:
        blank = {"id": _NOTES, "cell_type": "markdown", "metadata": {}, "source": _HEADING.strip()}
        cells = [blank, *cells]
    notes = {**cells[0], "source": f"{cells[0]['source']}\n\n{escape_markup(note)}"}
    return {**notebook, "cells": [notes, *cells[1:]]}


def notebook(
    lesson: Lesson,
    rebuilt: RebuiltNotebook,
    outputs: dict[RebuiltCell, list[Output]],
    notes: list[str],
) -> dict[str, Any]:
    """`notes` go in a cell at the top, where whoever marks the notebook will see them."""
    cells = []
    if notes:
        listing = escape_markup("\n".join(f"- {note}" for note in notes))
        cells.append({"id": _NOTES, "cell_type": "markdown", "source": f"{_HEADING}{listing}"})
    count = 0
    for number, piece in enumerate(rebuilt.pieces):
        if piece.cell is None and piece.run is RunPolicy.IF_NEEDED and piece not in outputs:
            continue
        cell: dict[str, Any] = copy.deepcopy(dict(piece.cell.node)) if piece.cell else {}
        cell.setdefault("cell_type", "code" if piece.is_code else "markdown")
        named = piece.cell and _VALID_ID.fullmatch(piece.cell.id)
        cell["id"] = named[0] if named else f"added-{number}"
        untouched = piece.cell is not None and piece.source == piece.cell.source
        cell["source"] = piece.source if piece.is_code or untouched else escape_markup(piece.source)
        if not piece.is_lessons and not untouched:
            cell.pop("attachments", None)
            if not piece.is_code and (used := pictures.used_in(piece.source, rebuilt.pictures)):
                cell["attachments"] = used
        elif not piece.is_lessons and "attachment:" not in piece.source:
            cell.pop("attachments", None)  # They are the model answer's.
        if piece.is_code:
            count += piece in outputs
            cell["outputs"] = outputs.get(piece, [])
            cell["execution_count"] = count if piece in outputs else None
        cells.append(cell)
    return {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": copy.deepcopy(lesson.metadata),
        "cells": [{"metadata": {}, **cell} for cell in cells],
    }
