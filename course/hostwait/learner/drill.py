"""Writes a learner a new notebook of practice questions."""

import itertools
import json
import secrets
from pathlib import Path

from hostwait import lessons
from hostwait.errors import UserError, command
from hostwait.exams import cells, kinds, paper
from hostwait.lessons import LAST_LESSON

FOLDER = "drills"
_QUESTIONS = 4


def write(course: Path, lesson: str | None) -> Path:
    """On one lesson and what leads up to it, or on the whole course. No file is replaced."""
    name = lessons.resolve(lesson, lessons.packaged()) if lesson else ""
    number = int(name[:2]) if name else LAST_LESSON
    own = kinds.covering([number]) if name else []
    possible = own or kinds.covering(range(1, number + 1))
    chosen = kinds.choose(secrets.SystemRandom().sample(possible, len(possible)), _QUESTIONS)
    items = paper.draw(chosen, secrets.token_hex(8), number)
    title = f"Practice {'on' if own else 'up to'} lesson {number}" if name else "Practice"
    again = command("hostwait", "drill", *[number] * bool(name))
    text = json.dumps(cells.drill(title, again, items), indent=1) + "\n"
    try:
        (course / FOLDER).mkdir(exist_ok=True)
        for count in itertools.count(1):
            path = course / FOLDER / f"drill-{name[:2] or 'all'}-{count}.ipynb"
            if not path.exists():
                break
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise UserError(f"Cannot write to {course / FOLDER}: {error.strerror}.") from None
    return path
