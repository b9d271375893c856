"""A student as one file describes them, and what makes an id safe and two names the same."""

import re
from dataclasses import dataclass, field

from hostwait.lms.roster.table import normalize_text

_MAX_ID = 128  # The width of the gradebook's column.
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@dataclass
class Person:
    row: int = 0
    ids: list[str] = field(default_factory=list)
    """Every id that the file gives, the one to prefer first."""
    first_name: str = ""
    last_name: str = ""
    email: str = ""
    lms_id: str = ""
    """Canvas's user id, or Moodle's participant number."""

    @property
    def name(self) -> str:
        return f"{self.first_name} {self.last_name}".strip()


def split_name(full: str) -> tuple[str, str]:
    """The first and last name, from "Last, First" or "First Last"."""
    if "," in full:
        last, _, first = full.partition(",")
    else:
        first, _, last = full.rpartition(" ")
    return first.strip(), last.strip()


def spellings(name: str) -> set[str]:
    """What a name may become in an LMS, which reorders it and drops spaces and punctuation."""
    words = [normalize_text(word) for word in re.split(r"[\s,]+", name)]
    return {"".join(words[start:] + words[:start]) for start in range(len(words))} - {""}


def could_be_one_name(one: str, other: str) -> bool:
    return (
        not normalize_text(one)
        or not normalize_text(other)
        or bool(spellings(one) & spellings(other))
    )


def is_part_of_name(one: str, other: str) -> bool:
    """Whether either has all the words of the other. An initial stands for its word."""

    def within(short: list[str], long: list[str]) -> bool:
        initials = [word[0] for word in long]
        return any(word in long for word in short) and set(short) <= {*long, *initials}

    ours, theirs = (
        list(filter(None, map(normalize_text, re.split(r"[\s,-]+", n)))) for n in (one, other)
    )
    return within(ours, theirs) or within(theirs, ours)


def id_from_name(name: str) -> str:
    return "-".join(filter(None, map(normalize_text, name.split())))[:60]


def id_fault(student: str) -> str | None:
    """Why `student` cannot be an id, which names a folder on any system and is used in globs."""
    if re.fullmatch(r"\d[.,]\d+e\+?\d+|\d+[.,]0+", student, re.IGNORECASE):
        return "was rewritten as a number by a spreadsheet. Format the column as text"
    if stray := re.search(r"[^\w.@+'-]", student):
        return f"is unsafe: it holds {stray[0]!r}. Use letters, digits and . _ - @"
    if not re.match(r"\w", student) or student.endswith("."):
        return "is unsafe: start it with a letter or digit, and do not end it with a dot"
    if _WINDOWS_DEVICE.fullmatch(student):
        return "is unsafe: Windows allows no folder of that name"
    if len(student.encode()) > _MAX_ID:
        return f"is too long: the limit is {_MAX_ID} characters"
    return None
