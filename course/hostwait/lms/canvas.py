"""Reads and writes Canvas's gradebook CSV, and parses the file names in its submission download.

The formats follow lib/gradebook_exporter.rb, lib/gradebook_importer.rb and
lib/content_zipper.rb in instructure/canvas-lms.
"""

import re

from hostwait.errors import UserError
from hostwait.lms.roster.people import Person, split_name
from hostwait.lms.roster.sheet import HEADER_SEARCH_ROWS, Sheet
from hostwait.lms.roster.table import Table, TableRow, normalize_text

FILE_NAME = re.compile(
    r"(?:(?P<name>[^/]*?)_)??(?P<late>LATE_)?(?P<id>anon_[^\W_]+|(?<=_)\d+)_"
    r"(?:(?P<upload>\d+)_|(?=(?:text|link)\.html$))(?P<file>.+)",
    re.IGNORECASE,
)
# Canvas's importer requires exactly these spellings, in every language.
_STUDENT_COLUMNS = {
    normalize_text(heading): heading
    for heading in (
        *("Student", "LastName", "FirstName", "ID", "SIS User ID", "SIS Login ID"),
        *("Integration ID", "Root Account", "Section"),
    )
}
_TOTALS = re.compile(r"(current|final|override)(score|points|grade)")
_ASSIGNMENT = re.compile(r"(.*) \((\d+)\)")


class Gradebook(Sheet):
    kind = "canvas"
    title = "Canvas gradebook"

    @classmethod
    def find(cls, table: Table) -> "Gradebook | None":
        for index, row in enumerate(table.rows[:HEADER_SEARCH_ROWS]):
            headings = set(row.headings)
            if "id" in headings and ("student" in headings or "lastname" in headings):
                sheet = cls(table, index)
                has_sis_id = headings & {"sisloginid", "sisuserid"}
                if sheet.points_row or (has_sis_id and headings & {"student", "section"}):
                    return sheet
        return None

    @property
    def points_row(self) -> TableRow | None:
        return next((row for row in self.rows if "pointspossible" in row.headings), None)

    def people(self) -> list[Person]:
        full, first, last, user, sis, login = (
            self.column({heading})
            for heading in ("student", "firstname", "lastname", "id", "sisuserid", "sisloginid")
        )
        people = []
        points_row = self.points_row
        for row in self.rows:
            # Skip rows without a student, such as the one that marks manually posted assignments.
            if row is points_row or not any(row[i] for i in (full, last, user, sis, login)):
                continue
            if not row[user].isdecimal():
                raise UserError(
                    f"Row {row.number} has {row[user]!r} under ID, where Canvas writes a whole "
                    "number. Delete the row, or export the gradebook again."
                )
            names = split_name(row[full]) if row[full] else (row[first], row[last])
            ids = [text for text in (row[login], row[sis]) if text]
            email = row[login] if "@" in row[login] else ""
            person = Person(row.number, ids, *names, email, row[user])
            # The "Student View" test account has no SIS id, and its login is a SHA-1 hash.
            hashed = re.fullmatch("[0-9a-f]{40}", row[login].lower())
            if not row[sis] and (hashed or normalize_text(person.name) == "teststudent"):
                self.notes.append(f"Row {row.number} is Canvas's Test Student, and was left out.")
            else:
                people.append(person)
        return people

    def assignments(self) -> dict[int, str]:
        """Return the title of each assignment, keyed by its column index."""
        titles = {}
        for column, heading in enumerate(self.headings):
            match = _ASSIGNMENT.fullmatch(self.header[column])
            if heading and heading not in _STUDENT_COLUMNS and not _TOTALS.search(heading):
                titles[column] = match[1] if match else self.header[column]
        return titles

    def add_assignment(self, title: str, points: str) -> int:
        """Add a column before the totals. On upload, Canvas asks which assignment it is."""
        totals = (i for i, heading in enumerate(self.headings) if _TOTALS.search(heading))
        column = next(totals, len(self.headings))
        if self.points_row is None:
            self.rows.insert(
                0, TableRow(0, ["    Points Possible", *[""] * (len(self.headings) - 1)])
            )
        for row in self.rows:
            row.cells.insert(column, points if row is self.points_row else "")
        self.header.cells.insert(column, title)
        self.headings = self.header.headings
        return column

    def upload(self, columns: list[int], students: list[TableRow]) -> list[list[str]]:
        """Build a file with only these columns and students, since Canvas applies every cell."""
        id_columns = [i for i, heading in enumerate(self.headings) if heading in _STUDENT_COLUMNS]
        # Canvas uses the points only for an assignment that it has to create.
        rows = [self.header, *filter(None, [self.points_row])]
        rows += sorted(students, key=lambda row: row.number)
        return [[row.cells[i] for i in (*id_columns, *columns)] for row in rows]

    def grid(self) -> list[list[str]]:
        """Return all rows, with the student columns first, as Canvas's importer requires."""
        rank = {heading: place for place, heading in enumerate(_STUDENT_COLUMNS)}
        columns = sorted(
            zip(*super().grid(), strict=True),
            key=lambda cells: rank.get(normalize_text(cells[0]), len(rank)),
        )
        header, *rows = map(list, zip(*columns, strict=True))
        for row in rows:
            if normalize_text(row[0]) == "pointspossible":
                row[0] = "    Points Possible"
        return [[_STUDENT_COLUMNS.get(normalize_text(cell), cell) for cell in header], *rows]
