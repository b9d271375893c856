"""Finds the Canvas column or Moodle worksheet for a lesson. If unsure, it asks the instructor."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hostwait.classroom import lms_store
from hostwait.classroom.course import Course
from hostwait.classroom.lms_store import ImportedFile, LmsStore
from hostwait.errors import UserError
from hostwait.lms import canvas, moodle
from hostwait.lms.roster.table import normalize_text
from hostwait.writing import write_user_file

_LABEL = re.compile(r"(?:\d|hw|homework|assignment|lesson|hostwait|lab|exercise|notebook|week)*")
_OTHER_WORK = re.compile(
    r"(?<![a-z])(?:quiz|exam|test|survey|poll|discussion|reading|attendance|participation|"
    r"reflection|review)(?:s|zes)?(?![a-z])"
)


def canvas_column(
    sheet: canvas.Gradebook,
    lesson: str,
    wanted: str | None,
    earlier: str | None,
    holds_other_grades: Callable[[str], bool],
) -> str | None:
    """Return the heading of the lesson's column, or None. `earlier` is the heading used last."""
    titles = {sheet.header.cells[i]: title for i, title in sheet.assignments().items()}
    if not wanted and earlier in titles:
        return earlier
    name = normalize_text(wanted or lesson)
    found = [
        head
        for head, title in titles.items()
        if name in (normalize_text(title), normalize_text(head))
    ]
    is_sure = bool(found or wanted)
    if not found and wanted:
        found = [heading for heading in titles if name in normalize_text(heading)]
    elif not found:
        found = [heading for heading, title in titles.items() if mentions(title, lesson)]
    if len(found) > 1 or (wanted and not found):
        problem = f"{'Several columns fit' if found else 'No column fits'} {wanted or lesson!r}."
    elif not found:
        return None
    elif is_sure or _is_title(titles[found[0]], lesson) or not holds_other_grades(found[0]):
        return found[0]
    else:
        problem = f"{found[0]!r} may be the column of {lesson}, but it holds other grades."
        found = []
    choices = "".join(f"\n  {heading}" for heading in found or titles)
    raise UserError(
        f"{problem} Run `hostwait export {lesson} --to canvas --column TEXT` with one of:{choices}"
    )


def _is_title(title: str, lesson: str) -> bool:
    """Whether `title` is the lesson's name after an optional label, as in "HW 3: Total loss"."""
    before, words, after = normalize_text(title).partition(
        normalize_text(lesson).lstrip("0123456789") or "\0"
    )
    return bool(words and _LABEL.fullmatch(before) and not after)


def mentions(title: str, lesson: str) -> bool:
    """Whether `title` refers to `lesson`. "Lesson 8" fits 08_total_loss, but not its quiz."""
    if set(_OTHER_WORK.findall(title.lower())).difference(_OTHER_WORK.findall(lesson.lower())):
        return False
    count, words = re.findall(r"(\d*)(.*)", lesson)[0]
    phrase = r"[\W_]*(?:and[\W_]*)?".join(re.findall(r"[^\W_]+", words))
    if words.strip("_").isalpha():
        phrase += r"(?! +[a-z])"  # "Capstone proposal" is not the lesson "capstone".
    patterns = [phrase, count and rf"(?:lesson|hostwait)[\W_]*0*{int(count)}"]
    return any(re.search(rf"(?<![a-z]){each}(?![^\W_])", title, re.I) for each in patterns if each)


def earlier_columns(course: Course) -> dict[str, str]:
    """Return each lesson's heading in the last export. If this is lost, `export` asks again."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        fields = json.loads(_columns_file(course).read_bytes())
        if fields["version"] <= lms_store.VERSION:
            return {str(lesson): str(head) for lesson, head in dict(fields["columns"]).items()}
    return {}


def remember_columns(course: Course, columns: dict[str, str]) -> None:
    earlier = earlier_columns(course)
    kept = {lesson: head for lesson, head in earlier.items() if head not in columns.values()}
    if kept | columns != earlier:
        # Ignore a failed write, so that export still works when the disk is full or read-only.
        with suppress(UserError), write_user_file(_columns_file(course)) as draft:
            draft.write_text(lms_store.versioned({"columns": kept | columns}), encoding="utf-8")


def _columns_file(course: Course) -> Path:
    return course.root / lms_store.FOLDER / "columns.json"


def worksheet(store: LmsStore, lesson: str, lessons: list[str]) -> ImportedFile | None:
    """Find the lesson's worksheet by participant numbers, by file name, or by elimination."""

    def shares_numbers(saved: ImportedFile, lesson: str) -> bool:
        collected = store.participants.get(lesson, {})
        same = [saved.students[n] == collected[n] for n in collected if n in saved.students]
        return 2 * sum(same) > len(same)

    def is_unused(saved: ImportedFile) -> bool:
        sheet = moodle.Worksheet.of(saved)
        claimed = any(shares_numbers(saved, name) or mentions(saved.name, name) for name in lessons)
        return not claimed and not any(row[sheet.grade] for row in sheet.rows)

    if lesson in store.participants:
        return next((saved for saved in store.worksheets if shares_numbers(saved, lesson)), None)
    if named := [saved for saved in store.worksheets if mentions(saved.name, lesson)]:
        return named[0]
    unused = list(filter(is_unused, store.worksheets))
    return unused[0] if len(unused) == 1 else None


def no_worksheet(lessons: list[str]) -> UserError:
    return UserError(
        f"No imported worksheet is known to belong to {' or '.join(lessons)}. Each Moodle "
        "assignment has its own: run `hostwait roster` on it, with the lesson in its file name."
    )
