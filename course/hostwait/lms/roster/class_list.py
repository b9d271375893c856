"""Reads a plain class list: any table with a column of ids, user names or email addresses."""

import re

from hostwait.errors import UserError
from hostwait.lms.roster.people import Person, split_name
from hostwait.lms.roster.sheet import HEADER_SEARCH_ROWS, Sheet
from hostwait.lms.roster.table import Table, TableRow, normalize_text


def _headings(spellings: str) -> frozenset[str]:
    """Normalize a comma-separated list of headings, and add each with the prefix "student"."""
    words = [normalize_text(word) for word in spellings.split(",")]
    return frozenset(words + [f"student{word}" for word in words])


NUMBER = _headings(
    "id, id number, id no, sid, student number, student no, student nr, student num, user id, "
    "identifier, sis id, sis user id, org defined id, university id, registration number, "
    "roll number, roll no, matriculation number, matric no, Matrikelnummer, Matrikelnr, "
    "ID-Nummer, numéro étudiant, numéro d'étudiant, numéro d'identification, identifiant, "
    "número de ID, matrícula, studentnummer"
)
LOGIN = _headings(
    "user name, user, login, login id, login name, sis login id, net id, uid, Benutzername, "
    "Anmeldename, nom d'utilisateur, usuario, nombre de usuario"
)
EMAIL = _headings(
    "email, mail, email address, email id, E-Mail-Adresse, courriel, adresse de courriel, "
    "adresse e-mail, correo, correo electrónico, dirección de correo"
)
FIRST = _headings(
    "first name, first names, first, fname, given name, given names, forename, forenames, "
    "Vorname, prénom, nombre, voornaam"
)
LAST = _headings(
    "last name, last, lname, surname, family name, Nachname, Familienname, nom de famille, "
    "apellido, apellidos, achternaam"
)
FULL = _headings("name, full name, display name, nom, nom complet, nombre completo, naam")
LMS = _headings("lms user id, lms id, canvas id, canvas user id")
_STUDENT = frozenset({"student"})
_ROLES = (NUMBER, LOGIN, EMAIL, FIRST, LAST, FULL, LMS, _STUDENT)
_IDS = NUMBER | LOGIN | EMAIL | _STUDENT
_TOTAL = re.compile(r"(sub|grand )?totals?:?|sum|count|average|mean", re.IGNORECASE)
_AMOUNT = re.compile(r"=.*|[\d.,%]+( \w+)?")  # A formula, 25 or "25 students".


class ClassList(Sheet):
    kind = "list"
    title = "class list"

    @classmethod
    def find(cls, table: Table) -> "ClassList | None":
        scores = [_score(row) for row in table.rows[:HEADER_SEARCH_ROWS]]
        return cls(table, scores.index(max(scores))) if any(scores) else None

    @property
    def score(self) -> int:
        """How many kinds of column were recognised in the header."""
        return _score(self.header)

    def people(self) -> list[Person]:
        number, login, email, first, last, full, lms, student = map(self._column_for, _ROLES)
        # A column headed "Student" holds names, or ids as in our own export.
        if student is not None and any(" " in row[student] for row in self.rows):
            full, student = student if full is None else full, None
        columns = [column for column in (number, login, student) if column is not None]
        key = columns[0] if columns else email
        if key is None:
            raise UserError(
                f"Row {self.header.number} names no column that holds ids. "
                "Give every student one, in a column headed id, username or email."
            )
        if len(columns) > 1:
            self.notes.append(f"The ids come from the column {self.header[key]!r}.")
        people = []
        for row in self.rows:
            if self._is_non_student(row, key):
                self.notes.append(f"Row {row.number} is not a student, and was left out.")
                continue
            if not row[key]:
                raise UserError(
                    f"Row {row.number} has nothing under {self.header[key]!r}. "
                    "Give the student an id, or delete the row."
                )
            ids = list(dict.fromkeys(row[column] for column in [key, *columns] if row[column]))
            names = _names(row[first], row[last], row[full])
            people.append(Person(row.number, ids, *names, row[email], row[lms]))
        return people

    def _column_for(self, role: frozenset[str]) -> int | None:
        """Find the non-empty column for `role`. Two id columns that disagree are an error."""
        found = [
            column
            for column, heading in enumerate(self.headings)
            if _clean(self.header[column], heading) in role and any(r[column] for r in self.rows)
        ]
        if len(found) > 1 and role in (NUMBER, LOGIN, EMAIL):
            for row in self.rows:
                if len({row[column] for column in found}) > 1:
                    names = " and ".join(repr(self.header[column]) for column in found)
                    raise UserError(
                        f"Row {self.header.number} is ambiguous: the columns {names} mean the "
                        f"same, but differ in row {row.number}. Delete or rename all but one."
                    )
        return found[0] if found else None

    def _is_total(self, row: TableRow, filled: list[str], key: int) -> bool:
        """Whether the row is a label with totals. "Sum" or "Mean" may also be a student's name."""
        label, *rest = filled
        if not _TOTAL.fullmatch(label) or not all(map(_AMOUNT.fullmatch, rest)):
            return False
        if "total" in label.lower():
            return True
        others = {len(each[key]) for each in self.rows if each is not row and each[key].isdecimal()}
        return bool(rest) and not (
            row[key].isdecimal() and len(row[key]) in (others or range(3, 99))
        )

    def _is_non_student(self, row: TableRow, key: int) -> bool:
        """Whether the row is a total, a comment or a footer, which registrars' software may add."""
        filled = [text for text in map(row.__getitem__, range(len(row.cells))) if text]
        if self._is_total(row, filled, key) or filled[0].startswith("# "):
            return True
        is_prose = len(filled) == 1 and " " in filled[0] and filled[0] in (row[0], row[key])
        return is_prose and row is self.rows[-1] and bool(re.search(r"\d", filled[0]))


def _clean(written: str, heading: str) -> str:
    """Normalize a heading: "Email (work)" gives "email", and "Student #" "studentnumber"."""
    if heading == "student" and "#" in written:
        return "studentnumber"
    return normalize_text(re.sub(r"[(\[].*[)\]]", "", written)) or heading


def _score(row: TableRow) -> int:
    headings = {_clean(cell, normalize_text(cell)) for cell in row.cells}
    return sum(bool(headings & role) for role in _ROLES) if headings & _IDS else 0


def _names(first: str, last: str, full: str) -> tuple[str, str]:
    if not full or (first and last):
        return first, last
    # Next to a column such as "Vorname" or "Surname", "Name" holds the other part of the name.
    if (half := first or last) and half not in full:
        return first or full, last or full
    return split_name(full)
