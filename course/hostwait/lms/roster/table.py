"""Reads a CSV or xlsx file as rows of text, whatever its separator or encoding."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hostwait.errors import UserError
from hostwait.lms.roster.encoding import decode

MAX_BYTES = 20 * 2**20
MAX_ROWS = 50_000
_MAX_COLUMNS = 2_000
_SEPARATORS = ",;\t|"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))
# Spreadsheets protect text as ="007" or '007, and data frames write the id 7 as 7.0.
_ESCAPES = re.compile(r"""^="(.*)"$|^'([\d=+@-].*)$|^(\d+)\.0$""")
_SAVE_AS = "Save it as CSV or xlsx."


@dataclass
class TableRow:
    number: int
    """The row number that a spreadsheet shows, starting at 1."""
    cells: list[str]
    """The cells exactly as they are in the file. Index the row to get a cleaned one."""

    def __getitem__(self, column: int | None) -> str:
        """Return a cell without extra spaces or spreadsheet escapes, or "" if it is missing."""
        if column is None or column >= len(self.cells):
            return ""
        text = " ".join(unicodedata.normalize("NFC", self.cells[column]).split())
        return _ESCAPES.sub(r"\1\2\3", text)

    @property
    def headings(self) -> list[str]:
        return [normalize_text(cell) for cell in self.cells]


@dataclass
class Table:
    """One way to read a file: one sheet of a workbook, or the text split at one separator."""

    rows: list[TableRow]
    """The rows that are not empty."""
    separator: str = ","
    sheet: str | None = None
    guessed_encoding: str | None = None
    parse_error: str | None = None
    """An error found while parsing. It is reported if this turns out to be the right table."""


def normalize_text(text: str) -> str:
    """Keep only letters and digits, without case or accents: "Prénom(s)" becomes "prenoms"."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))


def number(text: str) -> float | None:
    """Parse a number with a decimal point or comma. If it has both, the last is the decimal one."""
    match = re.fullmatch(r"(-?[\d., ]*?\d)(?:[.,](\d+))?", text.strip())
    return float(f"{re.sub('[., ]', '', match[1])}.{match[2] or 0}") if match else None


def read_candidates(path: Path, encoding: str | None = None) -> list[Table]:
    """Read the file in every plausible way. The caller keeps the table that has a header."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read it: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"It is over {MAX_BYTES >> 20} MB, too large for a class list.")
    if data.startswith(b"PK\x03\x04"):
        return _sheets(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"It is an old Excel file (xls), or has a password. {_SAVE_AS}")
    if data.startswith(b"%PDF"):
        raise UserError(f"It is not a table of text. {_SAVE_AS}")
    text, guessed = decode(data, encoding)
    if "\0" in text.rstrip("\0"):
        raise UserError(f"It is not a table of text. {_SAVE_AS}")
    text = re.sub(r"\r*\n|\r", "\n", text.translate(_INVISIBLE).rstrip("\0"))
    if not text.strip():
        raise UserError("It is empty.")
    if text.count("\n") > MAX_ROWS:
        raise UserError(f"It has over {MAX_ROWS:,} rows. Split it.")
    return [_split(text, separator, guessed) for separator in _SEPARATORS]


def _split(text: str, separator: str, guessed_encoding: str | None) -> Table:
    table = Table([], separator, guessed_encoding=guessed_encoding)
    # The extra line makes an unclosed quote always span several lines, which is checked below.
    lines = io.StringIO(text + "\n\n").readlines()
    padded = re.search(f'{re.escape(separator)} +"', text) is not None
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded)
    start = count = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                record = lines[start : reader.line_num]
                list(csv.reader(record, reader.dialect, strict=True))
            start, count = reader.line_num, count + 1
            if "".join(cells).strip():
                table.rows.append(TableRow(count, cells))
    except csv.Error:
        table.parse_error = f'Row {count + 1} opens a quotation mark (") and does not close it.'
    return table


def _sheets(data: bytes) -> list[Table]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as parts:
            if not any(name.startswith("xl/") for name in parts.namelist()):
                raise UserError(
                    f"It is a zip archive or another kind of document. {_SAVE_AS} "
                    "A download of submissions goes to `hostwait collect`."
                )
            if sum(part.file_size for part in parts.infolist()) > 5 * MAX_BYTES:
                raise UserError(f"It unpacks to over {5 * MAX_BYTES >> 20} MB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed)
                for computed in (True, False)
            )
            return [
                _sheet(sheet, formulas[sheet.title])
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            ]
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on any exception from its parsers.
        raise UserError(f"The workbook is damaged ({error}). Save it again.") from None


def _sheet(values: Any, formulas: Any) -> Table:
    table = Table([], sheet=values.title)
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Some programs store a wrong size, which would lose rows.
    for count, (row, written) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        cells = list(map(_cell_text, row[:_MAX_COLUMNS], written))
        if "".join(cells).strip():
            table.rows.append(TableRow(count, cells))
        if len(table.rows) > MAX_ROWS:
            raise UserError(f"It has over {MAX_ROWS:,} rows. Split it.")
    return table


def _cell_text(cell: Any, written: Any) -> str:
    # A formula has no value until a spreadsheet program has saved the file.
    value = written.value if cell.value is None and cell.data_type != "str" else cell.value
    if type(value) in (int, float) and value == int(value) and abs(value) < 1e15:
        # An id typed as 00123 is stored as 123, with a format that shows the zeros.
        width = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(width)
    return "" if value is None else str(value).translate(_INVISIBLE)
