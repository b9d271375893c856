"""Defines `Sheet`, the base class for a class list, a Canvas gradebook and a Moodle worksheet."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

from hostwait.errors import UserError
from hostwait.lms.roster.people import Person
from hostwait.lms.roster.table import Table, TableRow

HEADER_SEARCH_ROWS = 50


class Sheet(ABC):
    kind: ClassVar[str]
    """The format's identifier. It is stored in the course folder, so it must not change."""
    title: ClassVar[str]

    def __init__(self, table: Table, header_at: int) -> None:
        self.table = table
        self.header = table.rows[header_at]
        self.headings = self.header.headings
        # Lists that were pasted together, or printed in pages, repeat their header.
        self.rows = [row for row in table.rows[header_at + 1 :] if row.headings != self.headings]
        self.notes: list[str] = []

    @abstractmethod
    def people(self) -> list[Person]:
        """Return the students, or raise a UserError that names the invalid row."""

    def column(self, headings: Collection[str]) -> int | None:
        return next((i for i, heading in enumerate(self.headings) if heading in headings), None)

    def check_shape(self) -> None:
        if self.table.parse_error:
            raise UserError(self.table.parse_error)
        width = len(self.header.cells)
        for row in self.rows:
            if self.table.sheet is None and "".join(row.cells[width:]).strip():
                raise UserError(
                    f"Row {row.number} has {len(row.cells)} cells, and the header has {width}. "
                    f"Put quotation marks around any cell that holds {self.table.separator!r}."
                )

    def grid(self) -> list[list[str]]:
        """Return the header and the rows, padded to the same width, without empty columns."""
        rows = [self.header, *self.rows]
        used = [i for i in range(len(self.headings)) if any(row[i] for row in rows)]
        return [[row.cells[i] if i < len(row.cells) else "" for i in used] for row in rows]


def table_of(grid: list[list[str]], separator: str = ",") -> Table:
    """The reverse of `Sheet.grid`."""
    return Table([TableRow(count, list(cells)) for count, cells in enumerate(grid, 1)], separator)
