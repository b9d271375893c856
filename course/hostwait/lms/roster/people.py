"""Defines `Person`, a student as one file describes them. Also compares names and checks ids."""

import re
from dataclasses import dataclass, field

from hostwait.lms.roster.table import normalize_text

_MAX_ID = 128  # The width of the gradebook's column.
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@dataclass
class Person:
    row: int = 0
    ids: list[str] = field(default_factory=list)
    """Every id that the file gives, with the preferred one first."""
    first_name: str = ""
    last_name: str = ""
    email: str = ""
    lms_id: str = ""
    """Canvas's user id, or Moodle's participant number."""

    @property
    def name(self) -> str:
        return f"{self.first_name} {self.last_name}".strip()


def split_name(full: str) -> tuple[str, str]:
    """Split "Last, First" or "First Last" into the first name and the last name."""
    if "," in full:
        last, _, first = full.partition(",")
    else:
        first, _, last = full.rpartition(" ")
    return first.strip(), last.strip()


def spellings(name: str) -> set[str]:
    """Return the forms of a name in an LMS, which reorders it and drops spaces and punctuation."""
    words = [normalize_text(word) for word in re.split(r"[\s,]+", name)]
    return {"".join(words[start:] + words[:start]) for start in range(len(words))} - {""}


def could_be_one_name(one: str, other: str) -> bool:
    return (
        not normalize_text(one)
        or not normalize_text(other)
        or bool(spellings(one) & spellings(other))
    )


def is_part_of_name(one: str, other: str) -> bool:
    """Whether one name contains all the words of the other. An initial matches its word."""

    def within(short: list[str], long: list[str]) -> bool:
        initials = [word[0] for word in long]
        return any(word in long for word in short) and set(short) <= {*long, *initials}

    ours, theirs = (
        list(filter(None, map(normalize_text, re.split(r"[\s,-]+", n)))) for n in (one, other)
    )
    return within(ours, theirs) or within(theirs, ours)


def id_from_name(name: str) -> str:
    return "-".join(filter(None, map(normalize_text, name.split())))[:60]


def id_error(student: str) -> str | None:
    """Return why `student` is not a valid id, or None. Ids are used in folder names and globs."""
    if re.fullmatch(r"\d[.,]\d+e\+?\d+|\d+[.,]0+", student, re.IGNORECASE):
        return "was rewritten as a number by a spreadsheet. Format the column as text"
    if bad_char := re.search(r"[^\w.@+'-]", student):
        return f"is unsafe: it holds {bad_char[0]!r}. Use letters, digits and . _ - @"
    if not re.match(r"\w", student) or student.endswith("."):
        return "is unsafe: start it with a letter or digit, and do not end it with a dot"
    if _WINDOWS_DEVICE.fullmatch(student):
        return "is unsafe: Windows allows no folder of that name"
    if len(student.encode()) > _MAX_ID:
        return f"is too long: the limit is {_MAX_ID} characters"
    return None
