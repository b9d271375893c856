"""Reads the cells of a notebook that any editor saved, or says why it cannot."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hostwait.notebooks import files, standalone_markers
from hostwait.notebooks.pictures import Attachments, PictureLoader

MAX_NESTING = 100
MAX_VALUES = 2_000_000
MAX_CELLS = 1_000
MAX_CODE_CHARACTERS = 500_000
MAX_TEXT_CHARACTERS = 2_000_000
_MAX_TEXT_CELL = 100_000

# The closing quote is optional so that a file which ends inside a string is scanned only once.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])|(,)', re.S)
_SURROGATE = re.compile("[\ud800-\udfff]")
_SAVE_AGAIN = "Save the notebook again from Jupyter, and hand that in."
_SHRINK = "Clear its outputs, save it, and hand that in."


class Unreadable(Exception):
    """A file cannot be read as a notebook. The message gives the file, the cause and a fix."""


@dataclass(frozen=True, eq=False)
class SubmittedCell:
    """One cell of a learner's notebook. Its outputs and other metadata are ignored.

    `text` is the source as the instructor will see it, with references to `pictures`.
    """

    source: str
    is_code: bool
    grade_id: str = ""
    id: str = ""
    skipped: bool = False
    marks: Mapping[str, Any] = field(default_factory=dict)  # nbgrader's metadata, not validated.
    text: str = ""
    pictures: Attachments = field(default_factory=dict)


def printable(text: str) -> str:
    """Replace lone surrogates, which JSON and file names can contain but UTF-8 cannot encode."""
    return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def text_of(source: Any) -> str:
    parts = source if isinstance(source, list) else [source]
    text = "".join(part for part in parts if isinstance(part, str))
    return printable(text).replace("\r\n", "\n").replace("\r", "\n")


def load(path: Path) -> dict[str, Any]:
    """Return the notebook's JSON, which has a list of cells, or raise Unreadable."""
    name = printable(path.name)
    text = _text(path, name)
    _check_json_size(text, name)
    try:
        notebook = json.loads(text, strict=False)
    except ValueError as error:
        if re.search(r"^<{7} ", text, re.M):
            cause = "holds an unresolved git conflict"
        elif text.lstrip().startswith("{"):
            cause = f"is cut short or damaged at line {getattr(error, 'lineno', 1)}"
        else:
            cause = "is not a notebook"
        raise Unreadable(f"{name} {cause}. {_SAVE_AGAIN}") from None
    match notebook:
        case {"cells": list()}:
            return notebook
        case {"worksheets": [{"cells": list(cells)}, *_]}:  # The format before 2015.
            return {"cells": cells}
    raise Unreadable(f"{name} is not a notebook: it has no list of cells. {_SAVE_AGAIN}")


def _text(path: Path, name: str) -> str:
    if not files.is_regular_file(path):
        raise Unreadable(f"{name} is not an ordinary file that can be read. Put the file there.")
    if path.stat().st_size > files.MAX_NOTEBOOK_BYTES:
        raise Unreadable(f"{name} is larger than {files.MAX_NOTEBOOK_BYTES >> 20} MB. {_SHRINK}")
    data = path.read_bytes()
    if not data or data.isspace():
        raise Unreadable(f"{name} is empty. {_SAVE_AGAIN}")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _check_json_size(text: str, name: str) -> None:
    """Refuse, before parsing it, JSON that would take gigabytes or overflow the stack."""
    depth = 0
    for count, token in enumerate(_TOKEN.finditer(text)):
        depth += (token.lastindex == 1) - (token.lastindex == 2)
        if depth > MAX_NESTING:
            raise Unreadable(f"{name} is nested more than {MAX_NESTING} levels deep. {_SHRINK}")
        if count > MAX_VALUES:
            raise Unreadable(f"{name} has more than {MAX_VALUES:,} JSON tokens. {_SHRINK}")


def read_cells(path: Path) -> list[SubmittedCell]:
    nodes = load(path)["cells"]
    loader = PictureLoader(path.parent)
    read = (_cell(node, loader) for node in nodes[:MAX_CELLS] if isinstance(node, dict))
    cells = [cell for cell in read if cell]
    code = sum(len(cell.source) for cell in cells if cell.is_code)
    text = sum(len(cell.source) for cell in cells if not cell.is_code)
    for count, most, what in (
        (len(nodes), MAX_CELLS, "cells"),
        (code, MAX_CODE_CHARACTERS, "characters of code"),
        (text, MAX_TEXT_CHARACTERS, "characters of text"),
    ):
        if count > most:
            name = printable(path.name)
            raise Unreadable(f"{name} has more than {most:,} {what}. Delete what it does not need.")
    return cells


def _cell(node: dict[str, Any], loader: PictureLoader) -> SubmittedCell | None:
    source = text_of(node.get("source", node.get("input")))
    is_code = node.get("cell_type", "code") == "code"
    if (added := standalone_markers.without_checker(source)) is not None:
        return SubmittedCell(added, is_code, text=added[:_MAX_TEXT_CELL]) if added.strip() else None
    text, pictures = (source, {}) if is_code else loader.gather(source, node.get("attachments"))
    if not is_code and len(source) > _MAX_TEXT_CELL:
        is_cut = len(text) > _MAX_TEXT_CELL
        source = text = text[:_MAX_TEXT_CELL] + "\n\n(cut)" * is_cut
    grade_id, skipped = "", False
    marks: Mapping[str, Any] = {}
    match node:
        case {"metadata": {"nbgrader": {"grade_id": str(found)} as marks}}:
            grade_id = printable(found)
    match node:
        case {"metadata": {"tags": list(tags)}}:
            skipped = "skip-execution" in tags
    cell_id = text_of(node.get("id"))
    return SubmittedCell(source, is_code, grade_id, cell_id, skipped, marks, text, pictures)
