"""Detects which kind of roster a file is, and validates every row."""

from pathlib import Path

from hostwait.errors import UserError
from hostwait.lms import canvas, moodle
from hostwait.lms.roster import table
from hostwait.lms.roster.class_list import ClassList
from hostwait.lms.roster.people import Person, id_error
from hostwait.lms.roster.sheet import Sheet

_MAX_LISTED = 10


def read(path: Path, encoding: str | None = None) -> tuple[Sheet, list[Person]]:
    sheet = _recognise(table.read_candidates(path, encoding))
    sheet.check_shape()
    people = sheet.people() if sheet.rows else []
    if not people:
        raise UserError(f"It has a header in row {sheet.header.number}, and no students under it.")
    if errors := _row_errors(people, sheet.kind):
        more = [f"and {len(errors) - _MAX_LISTED} more."] * (len(errors) > _MAX_LISTED)
        raise UserError("\n  ".join(["Fix these rows:", *errors[:_MAX_LISTED], *more]))
    if guessed := sheet.table.guessed_encoding:
        sheet.notes.append(
            f"The file is not UTF-8, and was read as {guessed}. "
            "If a name looks wrong, import it again with --encoding."
        )
    return sheet, people


def _recognise(tables: list[table.Table]) -> Sheet:
    found: list[Sheet] = []
    for candidate in tables:
        lms_file = moodle.Worksheet.find(candidate) or canvas.Gradebook.find(candidate)
        if sheet := lms_file or ClassList.find(candidate):
            found.append(sheet)
    if not found:
        if error := next((each.parse_error for each in tables if each.parse_error), None):
            raise UserError(error)
        rows = max((candidate.rows for candidate in tables), key=len, default=[])
        if not rows:
            raise UserError("It is empty.")
        raise UserError(
            "No row is a header with a column of ids. Name one column id, username or email. "
            f"Row {rows[0].number} reads {','.join(rows[0].cells)[:100]!r}."
        )
    sheets = [sheet.table.sheet for sheet in found if sheet.table.sheet and sheet.rows]
    if len(sheets) > 1:
        raise UserError(
            f"It is ambiguous: the sheets {' and '.join(map(repr, sheets))} each list students. "
            "Save each sheet that you want as a file of its own."
        )
    return max(found, key=_rank)


def _rank(sheet: Sheet) -> tuple[bool, bool, int, int]:
    score = sheet.score if isinstance(sheet, ClassList) else 0
    has_rows = bool(sheet.rows or sheet.table.parse_error)
    return has_rows, not isinstance(sheet, ClassList), score, len(sheet.headings)


def _row_errors(people: list[Person], kind: str) -> list[str]:
    errors = []
    seen: dict[tuple[str, str], int] = {}
    for person in people:
        keys = {"id": person.ids[0] if person.ids else "", "LMS id": person.lms_id}
        # An LMS's logins may hold any characters. An unsafe one is later replaced by another id.
        if kind == "list" and (error := id_error(keys["id"])):
            errors.append(f"Row {person.row}: id {keys['id']!r} {error}.")
        for what, key in keys.items():
            first = seen.setdefault((what, key.casefold()), person.row)
            if key and first != person.row and (kind == "list" or what == "LMS id"):
                errors.append(f"Row {person.row}: {what} {key!r} is a duplicate of row {first}.")
    return errors
