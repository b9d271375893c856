"""Writes a drill: a new notebook of generated practice questions for a learner."""

import itertools
import json
import secrets
from pathlib import Path

from hostwait import lessons
from hostwait.errors import UserError, command
from hostwait.exams import cells, kinds, paper

FOLDER = "drills"
_QUESTIONS = 4


def write(course: Path, lesson: str | None) -> Path:
    """Write a drill on `lesson`, or on the whole course if it is None. Never replaces a file."""
    name = lessons.resolve(lesson, lessons.packaged()) if lesson else ""
    number = int(name[:2]) if name else lessons.LAST_LESSON
    specific = kinds.covering([number]) if name else []
    possible = specific or kinds.covering(range(1, number + 1))
    chosen = kinds.choose(secrets.SystemRandom().sample(possible, len(possible)), _QUESTIONS)
    items = paper.draw(chosen, secrets.token_hex(8), number)
    title = f"Practice {'on' if specific else 'up to'} lesson {number}" if name else "Practice"
    repeat_command = command("hostwait", "drill", *[number] * bool(name))
    text = json.dumps(cells.drill(title, repeat_command, items), indent=1) + "\n"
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
