"""A lesson's title, part, question and length, as the start page lists them."""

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


def lesson_info(lesson: Lesson) -> LessonInfo:
    intro = next((cell.source for cell in lesson.cells if not cell.is_code), "")
    title = re.search(r"^# (?:\d+\. )?(.*)", intro, re.M)
    minutes = re.search(r"About (\d+) minutes", intro)
    digits = re.match(r"[0-9]+", lesson.name)
    number = int(digits[0]) if digits else None
    parts = {int(first): name for first, name in _read_contents()["parts"].items()}
    started_parts = [first for first in parts if first <= (number or 0)]
    return LessonInfo(
        number,
        title[1].replace("`", "") if title else lesson.name,
        int(minutes[1]) if minutes else None,
        parts[max(started_parts)] if started_parts else "Other lessons",
        _read_contents()["questions"].get(lesson.name, ""),
    )


@cache
def _read_contents() -> dict[str, Any]:
    return tomllib.loads((lessons.PAGES / "contents.toml").read_text("utf-8"))
