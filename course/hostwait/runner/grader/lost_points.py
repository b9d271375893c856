"""Finds causes, other than a wrong answer, for lost points. A person must then review them."""

from collections.abc import Iterator, Mapping, Sequence

from hostwait.notebooks.lesson import Lesson, Role
from hostwait.notebooks.names import dependent_lines, first_line, names, statement_at, statements
from hostwait.notebooks.outputs import safe_text
from hostwait.notebooks.rebuilt import RebuiltCell
from hostwait.notebooks.review_reasons import ReviewReason
from hostwait.runner.diagnosis import Failure
from hostwait.runner.outcome import Verdict


def title(piece: RebuiltCell) -> str:
    if piece.cell:
        return f"The cell {piece.cell.id}"
    first = safe_text(piece.source.strip().partition("\n")[0][:50])
    return f"The cell that begins `{first}`"


def unrelated_failures(
    lesson: Lesson, piece: RebuiltCell, failures: Mapping[int, Failure]
) -> Iterator[tuple[int, Failure, bool]]:
    """Yield a cell's failures, except those that only show that an answer is wrong or blank.

    Each comes with its line, and with whether the failure is the answer's own error.
    """
    answers = {name for exercise in lesson.exercises for name in exercise.defines}
    answer_lines, _ = dependent_lines(piece.source, answers)
    is_answer = piece.cell is not None and piece.cell.role is Role.ANSWER
    for line, failure in failures.items():
        if failure.missing_resource:
            yield line, failure, False
        elif piece.source.lstrip().startswith("%%") or not line:
            if failure.reason != "not-attempted" and not (piece.from_lesson and answer_lines):
                yield line, failure, is_answer and statements(piece.source) is None
        elif line not in answer_lines and failure.reason != "not-attempted":
            # If the answer is a value, not a function, the lines that compute it are part of it.
            needed = names(statement_at(piece.source, line)).binds & names(piece.source).uses_now
            yield line, failure, is_answer and bool(needed)


def defines_more(piece: RebuiltCell, line: int) -> bool:
    """Whether a statement after the one that failed on `line` binds a name."""
    later = (each for each in statements(piece.source) or [] if first_line(each) > line > 0)
    return any(names(statement_at(piece.source, each.lineno)).binds for each in later)


def doubts(tests: Sequence[Verdict], review_reasons: Sequence[ReviewReason]) -> list[str]:
    """Return the review messages for the reasons that affect an exercise that lost points."""
    lost: dict[str, bool] = {}  # For each exercise that lost points: whether it is blank.
    for test in tests:
        if test.earned < test.points:
            lost[test.exercise] = lost.get(test.exercise, True) and test.reason == "not-attempted"
    causes: dict[str, list[str]] = {}
    for each in review_reasons:
        if touched := [name for name, is_blank in lost.items() if each.touches(name, is_blank)]:
            causes.setdefault(", ".join(touched), []).append(each.cause)
    return [
        f"{touched} lost points, perhaps for another cause than the answer. "
        + " ".join(list(dict.fromkeys(found))[:4])
        for touched, found in causes.items()
    ]
