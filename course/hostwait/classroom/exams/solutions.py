"""Reads the questions, answers and explanations from a student's answer key, for the feedback."""

import html
import re
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from hostwait.classroom.feedback import comments
from hostwait.notebooks.lesson import Lesson

# Matches one short-answer question in the key's HTML page, as paper.html.j2 writes it.
_SOLVED = re.compile(
    r"<h2>(\d+)\. (?:(?!</section>).)*?Answer</span> <code>(.*?)</code></div>(.*?)</section>", re.S
)


@dataclass(frozen=True)
class SolvedQuestion:
    """`solution` and `reason` are empty for a repair question, or if the key was edited."""

    prompt: Markup
    solution: str = ""
    reason: str = ""  # HTML, marked as safe.


def read_questions(key: Path) -> dict[str, SolvedQuestion]:
    """Map exercise names to questions. Explanations are stored only in the key's HTML page."""
    lesson, page = Lesson.read(key), key.with_suffix(".html")
    text = page.read_text("utf-8", "replace") if page.is_file() else ""
    solved = {number: (html.unescape(answer), why) for number, answer, why in _SOLVED.findall(text)}
    prompts = {cell.id: cell.source for cell in lesson.cells}
    questions = {}
    for exercise in lesson.exercises:
        heading, _, prompt = prompts.get(f"{exercise.name}_prompt", "").partition("\n")
        answer, why = solved.get(heading.removeprefix("## ").partition(".")[0], ("", ""))
        is_current = f"words_of({answer})" in exercise.tests[0].source
        parts = (answer, Markup(why)) if is_current else ()
        questions[exercise.name] = SolvedQuestion(comments.to_html(prompt), *parts)
    return questions
