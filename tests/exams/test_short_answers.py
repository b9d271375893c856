"""Short answers as people write them."""

import pytest

from exams.sitting import Sitting
from hostwait.classroom.exams import short_answers
from hostwait.exams import cells
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.rebuilt import RebuiltCell, RebuiltNotebook, RunPolicy


def earned(sitting, written):
    lesson = Lesson("exam", cells.key("exam", "student", "code", [sitting.item], 1))
    [exercise] = short_answers.exercises(lesson)
    piece = RebuiltCell(f"{sitting.name} = {written}", True, RunPolicy.ALWAYS, exercise.answer)
    short_answers.normalise(lesson, RebuiltNotebook([piece]))
    return sitting.earned(piece.source)


@pytest.mark.parametrize(
    ("kind", "separator", "forms"),
    [
        ("blocked_ms", "", ['"{} ms"', '"{}ms"', "{} ms", '"{}."', '"{} milliseconds"', "{}.0"]),
        ("peak_kib", "", ['"{} KiB"', "{} KiB", '"It is {} KiB."']),
        ("launch_count", "", ['"{} launches"']),
        ("waiting_lines", " and ", ['"lines {}"', '"Lines {}."', "{}"]),
        ("wrong_gradients", ".grad, ", ['"{}.grad"', '"{}.grad."']),
        ("result_type", " on ", ['"{}"', '"{}."']),
    ],
)
def test_units_and_joining_words_cost_nothing(kind, separator, forms):
    sitting = Sitting(kind, 3)
    answer = sitting.question.answer
    parts = answer if isinstance(answer, list) else str(answer).replace(",", " ").split()
    for form in forms:
        written = form.format(separator.join(map(str, parts)))
        assert earned(sitting, written) == sitting.item.kind.points, written


@pytest.mark.parametrize("form", ['"{} s"', '"not {}"', '"{} or 1"', '"{}0 ms"', '"-{} ms"'])
def test_words_that_change_the_answer_are_kept(form):
    sitting = Sitting("blocked_ms", 3)
    assert earned(sitting, form.format(sitting.question.answer)) == 0
