"""Matches the people in a file to the course's students, by id, email address or name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from nbgrader.api import Gradebook, Student

from hostwait.classroom.course import Course
from hostwait.classroom.identity import roster_ids
from hostwait.classroom.lms_store import LmsStore
from hostwait.errors import UserError
from hostwait.lms.roster.people import (
    Person,
    could_be_one_name,
    id_error,
    id_from_name,
    is_part_of_name,
    spellings,
)

MatchKeys = Callable[[Person], Iterable[str]]


@dataclass
class Matches:
    """The result of matching. Each key is a person's position in the file."""

    students: dict[int, str] = field(default_factory=dict)
    by_name: set[int] = field(default_factory=set)
    ambiguous: dict[int, list[str]] = field(default_factory=dict)


class Students:
    """Everyone in the gradebook or in submitted/."""

    def __init__(self, course: Course, gradebook: Gradebook, store: LmsStore) -> None:
        self.gradebook, self.store = gradebook, store
        self.rows = {row.id: row for row in gradebook.db.query(Student)}
        self.known = {student: Person(ids=[student]) for student in sorted(course.submitters())}
        for student, row in self.rows.items():
            details = (row.first_name, row.last_name, row.email, row.lms_user_id)
            self.known[student] = Person(0, [student], *(text or "" for text in details))
        for alias in roster_ids(course, gradebook):
            del self.known[alias]
            self.rows.pop(alias, None)
        # Folders on macOS and Windows ignore case.
        self._taken = {student.casefold() for student in self.known}
        for alias, student in store.aliases.items():
            if student in self.known:
                self.known[student].ids.append(alias)

    def match(self, people: list[Person], kind: str) -> Matches:
        """Match people to students, most reliable evidence first. No student is matched twice."""
        found = Matches()
        everyones_names = {name for known in self.known.values() for name in _names(known)}
        link = partial(self._link, people, found)

        def anyone(known: Person, person: Person) -> bool:
            return True

        def same_name(known: Person, person: Person) -> bool:
            return could_be_one_name(known.name, person.name)

        def similar_name(known: Person, person: Person) -> bool:
            """Moodle may put a group or a user name before a name, or shorten it."""
            is_part = is_part_of_name(known.name, person.name)
            return is_part and everyones_names.isdisjoint(_names(person))

        def no_conflict(known: Person, person: Person) -> bool:
            """Reject a match by name if both people have an id of the same kind that differs."""
            if known.email and person.email and kind != "canvas":
                return False
            if kind == "canvas":
                return not known.lms_id
            return not (person.ids and kind in self.store.sources.get(known.ids[0], ()))

        if kind == "list":
            link(_first_id, _first_id, anyone)
        if kind != "moodle":
            link(_lms_id, _lms_id, anyone)
        link(_first_id, _ids, anyone)
        link(_ids, _ids, same_name)
        link(_addresses, _addresses, same_name if kind == "list" else anyone)
        if kind == "canvas":
            link(_first_id, _lms_id, same_name)
        elif kind == "moodle":
            link(self._participant_numbers(), _lms_id, same_name)
            link(self._participant_numbers(), _lms_id, similar_name)
        # A spreadsheet drops leading zeros, and a login is often the start of an address.
        link(_loose_ids, _loose_ids, same_name)
        sure = set(found.students)
        link(_names, _names, no_conflict)
        found.by_name = set(found.students) - sure
        return found

    def _link(
        self,
        people: list[Person],
        found: Matches,
        known_keys: MatchKeys,
        file_keys: MatchKeys,
        fits: Callable[[Person, Person], bool],
    ) -> None:
        taken = set(found.students.values())
        index = defaultdict(set)
        for student, known in self.known.items():
            for key in known_keys(known) if student not in taken else ():
                index[key].add(student)
        candidates = {}
        for position, person in enumerate(people):
            if position not in found.students:
                near = {student for key in file_keys(person) if key for student in index[key]}
                candidates[position] = sorted(s for s in near if fits(self.known[s], person))
        claims = Counter(student for students in candidates.values() for student in students)
        for position, students in candidates.items():
            if len(students) == 1 and claims[students[0]] == 1:
                found.students[position] = students[0]
            elif students and known_keys is _names:
                found.ambiguous[position] = students

    def _participant_numbers(self) -> MatchKeys:
        numbers = defaultdict(list)
        sheets = [saved.students for saved in self.store.worksheets]
        for students in [*sheets, *self.store.participants.values()]:
            for participant, student in students.items():
                numbers[student].append(participant)
        return lambda known: numbers[known.ids[0]]

    def new_id(self, person: Person, kind: str) -> str:
        """Choose an id for a new student: the first candidate that is valid and not in use."""
        choices = person.ids[:1] if kind == "list" else person.ids
        if kind == "canvas":
            choices = [*choices, person.lms_id, f"canvas-{person.lms_id}"]
        elif kind == "moodle":
            name = id_from_name(person.name) or "participant"
            by_name = [name] if person.name else []
            choices = [*choices, person.email.lower(), *by_name, f"{name}-{person.lms_id}"]
        for choice in choices:
            if choice and choice.casefold() not in self._taken and not id_error(choice):
                return choice
        raise UserError(
            f"Row {person.row}: the id {choices[-1]!r} belongs to another student of this course."
        )

    def put(self, student: str, person: Person, kind: str) -> None:
        """Add or update a student, for the next commit. An empty cell erases nothing."""
        if student not in self.rows:
            self.rows[student] = Student(id=student)
            self.gradebook.db.add(self.rows[student])
        row = self.rows[student]
        self._taken.add(student.casefold())
        # Moodle gives only a full name. Keep a roster's first and last name over our own split.
        stored = f"{row.first_name or ''} {row.last_name or ''}".strip()
        if person.name and (kind != "moodle" or stored != person.name):
            row.first_name, row.last_name = person.first_name or None, person.last_name or None
        if person.email and not (kind == "canvas" and row.email):
            row.email = person.email
        if person.lms_id and kind != "moodle":
            row.lms_user_id = person.lms_id


def _first_id(person: Person) -> list[str]:
    return _ids(person)[:1]


def _ids(person: Person) -> list[str]:
    return [text.casefold() for text in person.ids]


def _lms_id(person: Person) -> list[str]:
    return [person.lms_id]


def _addresses(person: Person) -> list[str]:
    return [text for text in (*_ids(person), person.email.casefold()) if "@" in text]


def _loose_ids(person: Person) -> list[str]:
    if not person.name:
        return [text.lstrip("0") for text in _ids(person)]
    return [text.partition("@")[0].lstrip("0") for text in (*_ids(person), person.email.casefold())]


def _names(person: Person) -> set[str]:
    return spellings(person.name)
