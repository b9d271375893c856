"""Reads and writes Moodle's grading worksheet, and parses the file names in its download.

The formats follow gradingtable.php, classes/downloader.php and feedback/offline/ under
mod/assign in moodle/moodle. The headings are in the teacher's language. If that is not English,
the columns are identified by their order and their contents.
"""

import re
from collections import Counter, defaultdict
from datetime import datetime
from functools import cached_property

from hostwait.classroom.lms_store import ImportedFile
from hostwait.errors import UserError
from hostwait.lms import dates
from hostwait.lms.roster import class_list
from hostwait.lms.roster.people import Person, split_name
from hostwait.lms.roster.sheet import HEADER_SEARCH_ROWS, Sheet, table_of
from hostwait.lms.roster.table import Table, TableRow, normalize_text, number

FILE_NAME = re.compile(
    r"(?:.*?/)??(?P<name>[^/]*?)_(?P<id>\d+)_assignsubmission_[a-z]+(?:_?/|_)(?P<file>.+)"
)
_PARTICIPANT = re.compile(r"\D+(\d+)")
# Translations keep the English form "Draft (not submitted)", as in "下書き (未提出)".
_DRAFT = re.compile(r"draft.*|reopened|\D+[(\uff08]\D+[)\uff09]", re.IGNORECASE)


class Worksheet(Sheet):
    kind = "moodle"
    title = "Moodle worksheet"

    def __init__(self, table: Table, header_at: int) -> None:
        super().__init__(table, header_at)
        self.identifier = self.column({"identifier"})
        self.grade = self.column({"grade"})
        self.maximum = self.column({"maximumgrade"})
        self.submitted = self.column({"lastmodifiedsubmission"})
        self.full_name = self.column({"fullname"})
        self.graded = self.column({"lastmodifiedgrade"})
        self.is_english = self.grade is not None and self.identifier is not None

    @classmethod
    def of(cls, saved: ImportedFile) -> "Worksheet":
        sheet = cls.find(table_of(saved.grid))
        assert sheet, "it was a worksheet when it was imported"
        return sheet

    @classmethod
    def find(cls, table: Table) -> "Worksheet | None":
        rows = table.rows[:HEADER_SEARCH_ROWS]
        for index, row in enumerate(rows):
            if {"identifier", "grade"} <= set(row.headings):
                markers = ("maximumgrade", "lastmodifiedgrade", "gradecanbechanged")
                if set(row.headings).intersection(markers):
                    return cls(table, index)
            elif index + 1 < len(rows) and len(row.cells) >= 6:
                first = next(i for i, cell in enumerate(row.cells) if cell.strip())
                if _PARTICIPANT.fullmatch(rows[index + 1][first]):
                    sheet = cls(table, index)
                    if sheet._infer_columns(first):
                        return sheet
        return None

    def _infer_columns(self, first: int) -> bool:
        """Find columns by their order: id, name, ..., status, ..., grade, max, yes/no, times."""
        rows = [row for row in self.rows if _PARTICIPANT.fullmatch(row[first])]
        columns = [[row[column] for row in rows] for column in range(len(self.headings))]
        times = [
            column
            for column, cells in enumerate(columns)
            if all(cell == "-" or dates.has_time(cell) for cell in cells)
        ]
        if not rows or not times or any(number(cell) is not None for cell in self.header.cells):
            return False
        for column in reversed(range(first + 3, times[-1] - 1)):
            maximum, grades = columns[column], columns[column - 1]
            is_maximum = len(set(maximum)) == 1 and number(maximum[0]) is not None
            if is_maximum and all(not cell or number(cell) is not None for cell in grades):
                times = [time for time in times if time > column]
                self.identifier, self.grade, self.maximum = first, column - 1, column
                self.submitted = times[0] if len(times) > 1 else None
                self.graded = times[-1]
                # Anonymous marking has no name column: the status follows the identifier.
                self.full_name = first + 1 if self.grade > first + 2 else None
                return True
        return False

    def people(self) -> list[Person]:
        id_columns = [
            column
            for role in (class_list.LOGIN, class_list.NUMBER)
            for column, heading in enumerate(self.headings)
            if heading in role and column != self.identifier
        ]
        people = []
        for row in self.rows:
            details = [row[column] for column in range(self.grade or 0)]
            email = next((text for text in details if re.fullmatch(r"\S+@\S+\.\S+", text)), "")
            email = row[self.column(class_list.EMAIL)] or email
            ids = [row[column] for column in id_columns if row[column]]
            names = split_name(row[self.full_name])
            people.append(Person(row.number, ids, *names, email, self.participant(row)))
        return people

    def participant(self, row: TableRow) -> str:
        match = _PARTICIPANT.fullmatch(row[self.identifier])
        if not match:
            raise UserError(
                f"Row {row.number} has {row[self.identifier]!r} where Moodle writes an identifier "
                "such as 'Participant 12'. Delete the row, or download the worksheet again."
            )
        return match[1]

    def upload(self, students: list[TableRow]) -> list[list[str]]:
        """Build a file with only these students. Omit the comments, or Moodle would apply them."""
        last = max(i for i in (self.grade, self.maximum, self.graded) if i is not None)
        kept = [
            i
            for i, heading in enumerate(self.headings)
            if (i <= last or i == self.identifier) and heading != "feedbackcomments"
        ]
        rows = [self.header, *sorted(students, key=lambda row: row.number)]
        return [[row.cells[i] for i in kept] for row in rows]

    def is_late(self, row: TableRow) -> bool | None:
        """Whether Moodle says "late", which allows for extensions. Known only for English files."""
        status = row[self.column({"status"})].lower()
        if self.is_english and status.startswith(("submitted", "draft")):
            return bool(re.search(r"\blate\b", status))
        return None

    def handed_in(self, row: TableRow) -> datetime | None:
        """When the work was last changed, in the time zone of the teacher who got the worksheet."""
        return dates.read(row[self.submitted])

    def draft_status(self, row: TableRow) -> str:
        """Return Moodle's status text if the work was uploaded but not submitted, or else ""."""
        states = (_state(row[column]) for column in self._status_columns)
        return next(filter(_DRAFT.fullmatch, states), "")

    def has_own_dates(self, row: TableRow) -> bool:
        """Whether the student has an extension, or an override with other dates than most rows."""
        own = self._dates(row)
        return any(" - " in text for text in own) or own != self._usual_dates

    def groups(self) -> dict[str, list[str]]:
        """Map each possible group name, after `normalize_text`, to its participant numbers.

        Only a group assignment's worksheet has a Group column. In other languages than English,
        any column between the name and the grade could be that column.
        """
        columns = [self.column({"group"})] if self.is_english else self._detail_columns
        members = defaultdict(list)
        for row in self.rows:
            for name in {normalize_text(row[column]) for column in columns} - {""}:
                members[name].append(self.participant(row))
        return members

    @property
    def _detail_columns(self) -> list[int | None]:
        """The columns before the grade: ids, status, an override's dates, group and marker."""
        return [i for i in range(self.grade or 0) if i not in (self.identifier, self.full_name)]

    @cached_property
    def _status_columns(self) -> list[int | None]:
        """The "Status" column, or else those whose values separate rows with and without work."""
        if (named := self.column({"status"})) is not None:
            return [named]

        def states(column: int | None, has_work: bool) -> set[str]:
            rows = (row for row in self.rows if (row[self.submitted] != "-") == has_work)
            return {_state(row[column]) for row in rows}

        return [i for i in self._detail_columns if states(i, True).isdisjoint(states(i, False))]

    def _dates(self, row: TableRow) -> tuple[str, ...]:
        return tuple(row[i] for i in self._detail_columns if dates.has_time(row[i]))

    @cached_property
    def _usual_dates(self) -> tuple[str, ...]:
        plain = (each for each in map(self._dates, self.rows) if " - " not in "".join(each))
        return next((each for each, _ in Counter(plain).most_common(1)), ())


def _state(status: str) -> str:
    """Return the submission's state, which is the first of a status's dash-separated parts."""
    return re.split(r" -(?: |$)", status)[0]
