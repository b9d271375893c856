"""Normalizes an exam's short answers: `"35 ms"` becomes 35, and `"lines 3 and 5."` becomes 3 5.

The test in an answer key compares bare words and numbers. This module removes units and filler
words before that test runs, so it also works with the keys of existing exams.
"""

import ast
import re

from hostwait.notebooks.lesson import Exercise, Lesson
from hostwait.notebooks.names import normalized_source, statements
from hostwait.notebooks.reading import text_of
from hostwait.notebooks.rebuilt import RebuiltNotebook
from hostwait.runner.outcome import Outcome

# Words that do not change an answer's meaning. "not", "or" and "to" do, so they are not listed.
_FILLERS = {
    *("a", "an", "and", "are", "both", "exactly", "in", "is", "it", "its", "of", "on", "only"),
    *("the", "with", "answer", "result", "value", "line", "lines", "device", "dtype", "type"),
    *("tensor", "attribute", "attributes", "parameter", "parameters"),
}
_UNITS = {
    "blocked_ms": {"ms", "msec", "millisecond", "milliseconds", "simulated"},
    "peak_kib": {"kib", "kibibyte", "kibibytes", "kb"},
    "launch_count": {"launch", "launches", "kernel", "kernels", "copy", "copies"},
    "wrong_gradients": {"grad", "grads", "gradient", "gradients"},
}
WRONG = "is not the right answer"  # The test's message for a well-formed but wrong answer.


def exercises(lesson: Lesson) -> list[Exercise]:
    """Return the questions in an answer key that take a short answer."""
    return [each for each in lesson.exercises if each.tests[0].id == f"{each.name}_value"]


def normalise(lesson: Lesson, rebuilt: RebuiltNotebook) -> None:
    """Remove units and filler words from the short answers, and record each change as a repair."""
    answers = {exercise.answer: exercise.name for exercise in exercises(lesson)}
    for piece in rebuilt.pieces:
        if piece.cell in answers and (written := _answer_text(piece.source, answers[piece.cell])):
            name, (text, is_python) = answers[piece.cell], written
            words = _words(text, name)
            if words and (not is_python or words != _split(text)):
                read = " ".join(words)
                original = "".join(f"# {line}\n" for line in piece.source.split("\n"))
                piece.source = f"{original}{name} = {read!r}  # As the grader read it."
                rebuilt.repairs.append(f"The answer to {name} was read as {read}.")


def unclear(lesson: Lesson, outcome: Outcome) -> list[str]:
    """Return the questions whose answers failed because of their format, and may still be right."""
    cells = outcome.notebook["cells"] if outcome.notebook else []
    written = {cell["id"]: normalized_source(text_of(cell["source"])) for cell in cells}
    failed = {
        test.exercise
        for test in outcome.tests
        if test.earned < test.points and WRONG not in test.mistake + test.diagnosis
    }
    return [
        each.name
        for each in exercises(lesson)
        if each.answer and each.name in failed
        if written.get(each.name, normalized_source(""))
        not in (normalized_source(each.answer.source), normalized_source(""))
    ]


def _answer_text(source: str, name: str) -> tuple[str, bool] | None:
    """Return the answer's text and whether it is a Python literal, or None if code computes it."""
    lines = [line for line in source.split("\n") if line.strip() and line.strip()[0] != "#"]
    lines = [line for line in lines if line.strip() != "raise NotImplementedError()"]
    assigned = re.fullmatch(rf"\s*{name}\s*=(.*)", "\n".join(lines), re.S)
    if not assigned or len(source) > 1000:
        return None
    try:
        value = ast.literal_eval(assigned[1].strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        # Words without quotation marks, such as `35 ms` or `3 and 5`. Real code runs unchanged.
        text = assigned[1].partition("#")[0].strip()
        is_code = statements(source) is not None and not re.fullmatch(r"([\d\s,]|and)+", text)
        return None if is_code or len(lines) > 1 else (text, False)
    parts = value if isinstance(value, list | tuple | set) else [value]
    return " ".join(map(str, parts)), True


def _split(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]{}'\"`]+", text)


def _words(text: str, name: str) -> list[str]:
    units = _UNITS.get(re.sub(r"_\d+$", "", name), set())
    text = re.sub(r"\.grad\b|[.!:](?=\s|$)|&|#|\b(device|dtype)=", " ", text)
    text = re.sub(r"(?<![\w:.])(\d+(?:\.\d+)?)([a-zA-Z]+)\b", r"\1 \2", text)  # 35ms
    text = re.sub(r"(?i)\bcuda:? ?(\d)\b", r"cuda:\1", text)
    return [word for word in _split(text) if word.lower() not in _FILLERS | units]
