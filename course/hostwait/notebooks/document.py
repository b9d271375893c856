"""Writes out a rebuilt notebook and its outputs in Jupyter's format."""

import copy
import re
from typing import Any

from hostwait.notebooks import pictures
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.outputs import Output
from hostwait.notebooks.rebuilt import RebuiltCell, RebuiltNotebook, RunPolicy

# Raw HTML, a link or a picture. These could run a script or contact another machine.
_UNSAFE_MARKUP = re.compile(r"<[^\s=\d]|\]\s*[(:]|\\href|\\require")
_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOTES = "autograder-notes"
_HEADING = "**Notes from the autograder**\n\n"


def escape_markup(markdown: str) -> str:
    """Turn a learner's Markdown into plain text if it has markup that is unsafe to render."""
    parts = pictures.REFERENCE.split(markdown)  # Text and pictures alternate.
    if not _UNSAFE_MARKUP.search(" ".join(parts[::2])):
        return markdown
    parts[::2] = ["\n".join(f"    {line}" for line in part.splitlines()) for part in parts[::2]]
    return "\n\n".join(part for part in parts if part.strip())


def with_note(notebook: dict[str, Any], note: str) -> dict[str, Any]:
    """Return a graded notebook with `note` added to the autograder's notes in the first cell."""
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
    """Build the graded notebook's JSON. `notes` go in the first cell, for the instructor."""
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
        unchanged = piece.cell is not None and piece.source == piece.cell.source
        cell["source"] = piece.source if piece.is_code or unchanged else escape_markup(piece.source)
        if not piece.from_lesson and not unchanged:
            cell.pop("attachments", None)
            if not piece.is_code and (used := pictures.used_in(piece.source, rebuilt.pictures)):
                cell["attachments"] = used
        elif not piece.from_lesson and "attachment:" not in piece.source:
            cell.pop("attachments", None)  # They belong to the instructor's solution.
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
