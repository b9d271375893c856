"""Runs an exercise again without the learner's scratch code, if it lost points.

Scratch code, which no answer needs, can change what the tests rely on: the lesson's data, the
default dtype, or whether gradients are on. An answer that passes without that code is correct.
"""

from dataclasses import replace

from hostwait.notebooks.lesson import Exercise, Lesson
from hostwait.notebooks.names import Names, first_line, names, statements
from hostwait.notebooks.rebuilt import RebuiltCell, RunPolicy
from hostwait.runner.grader.execution import Execution
from hostwait.runner.outcome import Status

# With these reasons, a second run would end the same way or waste the same time again.
_NOT_RETRIED = {"", "not-attempted", "tampering", Status.TIMEOUT, Status.CRASHED}


def retry_without_scratch_code(first: Execution, pieces: list[RebuiltCell]) -> None:
    """Replace the verdicts of `first` for each exercise that earns more in the second run."""
    lost = [
        exercise
        for exercise in first.lesson.exercises
        if any(first.verdicts[test].reason not in _NOT_RETRIED for test in exercise.tests)
    ]
    if not lost:
        return
    last = max(at for at, piece in enumerate(pieces) if piece.cell in lost[-1].tests)
    cleaned = without_scratch_code(first.lesson, pieces)
    if cleaned[:last] == pieces[:last]:
        return
    second = Execution(first.tamper_check, cleaned, first.limits, first.start)
    retried = {test for exercise in lost for test in exercise.tests}
    second.verdicts = {test: each for test, each in first.verdicts.items() if test not in retried}
    second.run()
    for exercise in lost:
        if _earned(second, exercise) > _earned(first, exercise):
            for piece in (piece for piece in pieces if piece.cell in exercise.tests):
                assert piece.cell
                first.verdicts[piece.cell] = second.verdicts[piece.cell]
                first.outputs[piece] = second.outputs[piece]
            first.repairs.append(
                f"{exercise.name} was graded without the code that no answer needs, because that "
                "code changed something that the tests use, such as the lesson's data."
            )


def _earned(execution: Execution, exercise: Exercise) -> float:
    return sum(execution.verdicts[test].earned for test in exercise.tests)


def without_scratch_code(lesson: Lesson, pieces: list[RebuiltCell]) -> list[RebuiltCell]:
    """Return the cells, with blank lines in place of statements that no answer depends on."""
    own = {
        piece: _statements(piece.source)
        for piece in pieces
        if piece.is_code and not piece.from_lesson and piece.run is RunPolicy.ALWAYS
    }
    every = [found for parts in own.values() for _, found, _ in parts]
    # The learner's variables, which a statement can change without binding them: `seen.add(1)`.
    variables = {
        name for parts in own.values() for _, found, is_data in parts if is_data
        for name in found.binds - found.imports
    }  # fmt: skip
    needed = {name for exercise in lesson.exercises for name in exercise.defines}

    def is_needed(found: Names) -> bool:
        return bool(found.imports or found.binds & needed or found.uses_now & variables & needed)

    while more := {name for found in every if is_needed(found) for name in found.uses} - needed:
        needed |= more
    cleaned = {}
    for piece, parts in own.items():
        dropped = {line for lines, found, _ in parts if not is_needed(found) for line in lines}
        if piece.source.startswith("%%") and any(is_needed(found) for _, found, _ in parts):
            dropped.discard(0)  # A cell magic applies to the lines that stay.
        if dropped:
            lines = piece.source.split("\n")
            source = "\n".join("" if at in dropped else line for at, line in enumerate(lines))
            cleaned[piece] = replace(piece, source=source)
    return [cleaned.get(piece, piece) for piece in pieces]


def _statements(source: str) -> list[tuple[range, Names, bool]]:
    """For each top-level statement: its lines, its names, and True unless it is a def or class."""
    text, parts = source.split("\n"), []
    for statement in statements(source) or []:
        lines = range(first_line(statement) - 1, statement.end_lineno or 0)
        is_data = not hasattr(statement, "decorator_list")
        parts.append((lines, names("\n".join(text[lines.start : lines.stop])), is_data))
    return parts
