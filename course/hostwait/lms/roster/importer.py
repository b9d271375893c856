"""Imports a roster into nbgrader's gradebook. If any row is invalid, nothing is imported."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from hostwait.classroom import gitignore
from hostwait.classroom.course import Course
from hostwait.classroom.lms_store import ImportedFile, LmsStore
from hostwait.errors import UserError
from hostwait.lms.roster import formats
from hostwait.lms.roster.people import Person, spellings
from hostwait.lms.roster.sheet import Sheet
from hostwait.lms.roster.students import Matches, Students

_MAX_LISTED = 10


@dataclass
class Imported:
    kind: str
    students: list[dict[str, str | None]]
    """The students as nbgrader's gradebook now stores them, in the order of the file."""
    new: int
    notes: list[str]


def import_roster(course: Course, path: Path, encoding: str | None = None) -> Imported:
    gitignore.ignore(course.root, path)
    with course.lock(), course.gradebook() as gradebook:
        store = LmsStore.read(course)
        students = Students(course, gradebook, store)
        before = {student: known.name for student, known in students.known.items()}
        try:
            sheet, people = formats.read(path, encoding)
            matches = students.match(people, sheet.kind)
            ids = []
            for position, person in enumerate(people):
                ids.append(matches.students.get(position) or students.new_id(person, sheet.kind))
                students.put(ids[-1], person, sheet.kind)
        except UserError as error:
            raise UserError(f"Nothing was imported from {path}. {error}") from None
        notes = [*sheet.notes, *_change_notes(people, ids, matches, before)]
        if absent := sorted(set(students.rows).difference(ids)):
            notes.append(f"Not in this file, and kept in the course: {list_ids(absent)}.")
        _update_store(store, sheet, path.name, people, ids)
        columns = ("id", "first_name", "last_name", "email", "lms_user_id")
        shown = [{key: getattr(students.rows[student], key) for key in columns} for student in ids]
        with store.writing(course):
            gradebook.db.commit()
    return Imported(sheet.title, shown, len(set(ids).difference(before)), notes)


def list_ids(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def _change_notes(
    people: list[Person], ids: list[str], matches: Matches, before: dict[str, str]
) -> list[str]:
    notes = []
    for position, (person, student) in enumerate(zip(people, ids, strict=True)):
        old = before.get(student)
        if old and person.name and not spellings(old) & spellings(person.name):
            notes.append(f"Row {person.row}: {student} was {old}, and is now {person.name}.")
        if position in matches.ambiguous:
            notes.append(
                f"Row {person.row}: the name {person.name} alone does not tell whether this is "
                f"{' or '.join(matches.ambiguous[position])}, so it was added as {student}."
            )
    if aliased := [
        f"{person.ids[0]} is {student}"
        for person, student in zip(people, ids, strict=True)
        if person.ids and student in before and person.ids[0].casefold() != student.casefold()
    ]:
        notes.append(f"These keep the id that the course has for them: {list_ids(aliased)}.")
    if named := [ids[position] for position in sorted(matches.by_name)]:
        notes.append(f"Recognised by name alone: {list_ids(named)}.")
    return notes


def _update_store(
    store: LmsStore, sheet: Sheet, name: str, people: list[Person], ids: list[str]
) -> None:
    numbers = {}
    for person, student in zip(people, ids, strict=True):
        store.sources[student] = sorted({*store.sources.get(student, ()), sheet.kind})
        others = {text.casefold() for text in person.ids} - {student.casefold()}
        store.aliases |= dict.fromkeys(sorted(others), student)
        numbers[person.lms_id] = student
    # Canvas reads commas and semicolons. Moodle reads commas unless it is told otherwise.
    separator = ";" if sheet.kind == "canvas" and sheet.table.separator == ";" else ","
    saved = ImportedFile(name, f"{datetime.now():%Y-%m-%d %H:%M}", separator, sheet.grid(), numbers)
    if sheet.kind == "canvas":
        store.canvas = saved
    elif sheet.kind == "moodle":
        store.worksheets = [saved, *(old for old in store.worksheets if not _is_same(old, saved))]


def _is_same(old: ImportedFile, new: ImportedFile) -> bool:
    """Whether two worksheets are for the same assignment, judging by their participant numbers."""
    shared = old.students.keys() & new.students.keys()
    return bool(shared) and all(old.students[key] == new.students[key] for key in shared)
