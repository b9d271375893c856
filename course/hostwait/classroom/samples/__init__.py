"""The sample class of `hostwait demo`. Each TOML file here holds the submissions to one lesson."""

import json
import tomllib
from pathlib import Path
from typing import Any

from hostwait import lessons
from hostwait.classroom.course import Course


def hand_in(course: Course) -> None:
    """Add the sample students to the gradebook, and put their work in submitted/."""
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        sample, lesson = tomllib.loads(path.read_text(encoding="utf-8")), path.stem
        released = lessons.notebook_path(course.released, lesson)
        with course.gradebook() as gradebook:
            for student in sample["students"]:
                gradebook.update_or_create_student(student, first_name="sample", last_name=student)
        for student, work in sample["students"].items():
            if work.get("hands_in", True):
                folder = course.submitted(student, lesson)
                folder.mkdir(parents=True)
                text = _notebook(json.loads(released.read_bytes()), sample["answers"], work)
                target = folder / work.get("file", released.name)
                target.write_text(text[: work.get("cut_after")], encoding="utf-8", newline="\n")


def _notebook(notebook: dict[str, Any], defaults: dict[str, str], work: dict[str, Any]) -> str:
    answers, cells = defaults | work.get("answers", {}), []
    for cell in notebook["cells"]:
        name = cell["id"]
        if name in answers and name not in work.get("leaves_blank", []):
            cell["source"] = answers[name].strip()
        if name not in work.get("deletes", []):
            cells.append(cell)
        if name in work.get("duplicates", []):
            cells.append({**cell, "id": f"{name}-copy"})
    return json.dumps({**notebook, "cells": cells}, indent=1) + "\n"
