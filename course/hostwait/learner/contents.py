"""The course's table of contents, read from the lessons themselves."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any

from hostwait import lessons
from hostwait.notebooks.lesson import Lesson


@dataclass(frozen=True)
class LessonInfo:
    number: int | None
    title: str
    minutes: int | None
    part: str
    question: str


def entry(lesson: Lesson) -> LessonInfo:
    opening = next((cell.source for cell in lesson.cells if not cell.is_code), "")
    title = re.search(r"^# (?:\d+\. )?(.*)", opening, re.M)
    minutes = re.search(r"About (\d+) minutes", opening)
    digits = re.match(r"[0-9]+", lesson.name)
    number = int(digits[0]) if digits else None
    parts = {int(first): name for first, name in _listed()["parts"].items()}
    begun = [first for first in parts if first <= (number or 0)]
    return LessonInfo(
        number,
        title[1].replace("`", "") if title else lesson.name,
        int(minutes[1]) if minutes else None,
        parts[max(begun)] if begun else "Other lessons",
        _listed()["questions"].get(lesson.name, ""),
    )


@cache
def _listed() -> dict[str, Any]:
    return tomllib.loads((lessons.PAGES / "contents.toml").read_text("utf-8"))
