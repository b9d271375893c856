"""Moodle's grading worksheet and its download of submissions.

The formats are those of gradingtable.php, classes/downloader.php and feedback/offline/ under
mod/assign in moodle/moodle. The headings come in the teacher's language, so the columns are found
by their order and by what they hold.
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
from hostwait.lms.roster.sheet import HEADER_WITHIN, Sheet, table_of
from hostwait.lms.roster.table import Table, TableRow, normalize_text, number

FILE_NAME = re.compile(
    r"(?:.*?/)??(?P<name>[^/]*?)_(?P<id>\d+)_assignsubmission_[a-z]+(?:_?/|_)(?P<file>.+)"
)
_PARTICIPANT = re.compile(r"\D+(\d+)")
# The language packs write a draft as English does: "Entwurf (nicht abgegeben)", "下書き (未提出)".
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
    def of(cls, copy: ImportedFile) -> "Worksheet":
        sheet = cls.find(table_of(copy.grid))
        assert sheet, "it was a worksheet when it was imported"
        return sheet

    @classmethod
    def find(cls, table: Table) -> "Worksheet | None":
        rows = table.rows[:HEADER_WITHIN]
        for index, row in enumerate(rows):
            if {"identifier", "grade"} <= set(row.headings):
                marks = ("maximumgrade", "lastmodifiedgrade", "gradecanbechanged")
                if set(row.headings).intersection(marks):
                    return cls(table, index)
            elif index + 1 < len(rows) and len(row.cells) >= 6:
                first = next(i for i, cell in enumerate(row.cells) if cell.strip())
                if _PARTICIPANT.fullmatch(rows[index + 1][first]):
                    sheet = cls(table, index)
                    if sheet._infer_columns(first):
                        return sheet
        return None

    def _infer_columns(self, first: int) -> bool:
        """Moodle's order: identifier, name, ..., status, ..., grade, maximum, yes or no, times."""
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
                # Under blind marking the status comes straight after the identifier.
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
        """A file with only these students, and without the comments, which Moodle would apply."""
        last = max(at for at in (self.grade, self.maximum, self.graded) if at is not None)
        kept = [
            at
            for at, heading in enumerate(self.headings)
            if (at <= last or at == self.identifier) and heading != "feedbackcomments"
        ]
        rows = [self.header, *sorted(students, key=lambda row: row.number)]
        return [[row.cells[at] for at in kept] for row in rows]

    def is_late(self, row: TableRow) -> bool | None:
        """Moodle's own verdict, which allows for extensions. None unless it is in English."""
        status = row[self.column({"status"})].lower()
        if self.is_english and status.startswith(("submitted", "draft")):
            return bool(re.search(r"\blate\b", status))
        return None

    def handed_in(self, row: TableRow) -> datetime | None:
        """When the work was last changed, on the clock of the teacher who took the worksheet."""
        return dates.read(row[self.submitted])

    def draft_status(self, row: TableRow) -> str:
        """Moodle's words for work that was uploaded and not submitted, or ""."""
        states = (_state(row[column]) for column in self._status_columns)
        return next(filter(_DRAFT.fullmatch, states), "")

    def has_own_dates(self, row: TableRow) -> bool:
        """Whether the status names an extension's date, or an override sets the row apart."""
        own = self._dates(row)
        return any(" - " in text for text in own) or own != self._usual_dates

    def groups(self) -> dict[str, list[str]]:
        """The participants under each word that could be a group's name, by `normalize_text` of it.

        Only a group assignment's worksheet has a Group column. In other languages it is one of
        the columns between the name and the grade.
        """
        columns = [self.column({"group"})] if self.is_english else self._details
        members = defaultdict(list)
        for row in self.rows:
            for name in {normalize_text(row[column]) for column in columns} - {""}:
                members[name].append(self.participant(row))
        return members

    @property
    def _details(self) -> list[int | None]:
        """The columns before the grade: ids, status, an override's dates, group and marker."""
        return [at for at in range(self.grade or 0) if at not in (self.identifier, self.full_name)]

    @cached_property
    def _status_columns(self) -> list[int | None]:
        """Failing its heading, the status is what tells those with work from those without."""
        if (named := self.column({"status"})) is not None:
            return [named]

        def states(column: int | None, has_work: bool) -> set[str]:
            rows = (row for row in self.rows if (row[self.submitted] != "-") == has_work)
            return {_state(row[column]) for row in rows}

        return [at for at in self._details if states(at, True).isdisjoint(states(at, False))]

    def _dates(self, row: TableRow) -> tuple[str, ...]:
        return tuple(row[at] for at in self._details if dates.has_time(row[at]))

    @cached_property
    def _usual_dates(self) -> tuple[str, ...]:
        plain = (each for each in map(self._dates, self.rows) if " - " not in "".join(each))
        return next((each for each, _ in Counter(plain).most_common(1)), ())


def _state(status: str) -> str:
    """Moodle joins the parts of a status with dashes. The first is the submission's state."""
    return re.split(r" -(?: |$)", status)[0]
