"""Tests that a student loses no points for a problem outside their own answer."""

import json

import pytest

from grading.courses import TINY, Classroom, Work, cell, check, tiny_lesson
from hostwait import lessons

NEW_EXERCISE = (
    cell("Write `half`.", "half_prompt", "markdown"),
    cell(
        "def half(n):\n    ### BEGIN SOLUTION\n    return n / 2\n    ### END SOLUTION",
        "half",
        solution=True,
    ),
    check("half_value", "assert half(2) == 1", "assert half(4) == 2", 5),
)
NEW_QUESTION = (
    cell("Say how.", "how_prompt", "markdown"),
    cell("So.", "how", "markdown", solution=True, grade=True, points=5),
)


@pytest.mark.usefixtures("one_runner")
@pytest.mark.parametrize("added", [NEW_EXERCISE, NEW_QUESTION], ids=["code", "written"])
def test_an_exercise_that_was_added_later_holds_the_score(tiny, added):
    tiny.hand_in("early", tiny.right())
    tiny.hand_in("stripped", tiny.right().strip())
    assert tiny.grade()["early"].final_score == 4
    tiny.edit_source(lambda work: work.add("area_value", *added))
    tiny.hostwait("release")
    tiny.hand_in("skipped", tiny.right())
    rows = tiny.grade()
    assert {student: row.final_score for student, row in rows.items()} == {
        "early": None,
        "stripped": None,
        "skipped": 4,
    }
    assert "before it was added" in rows["early"].message
    page = tiny.feedback("early")
    assert "cost no points" not in page and "4 / 11" not in page
    assert f"hostwait accept {TINY} early" in tiny.autograded("early").cells[0]["source"]


@pytest.mark.usefixtures("one_runner")
@pytest.mark.parametrize(
    "scratch",
    ["given.clear()", "for at in range(1):\n    given[at] = 0", "%%time\ngiven[0] += 1"],
)
def test_scratch_code_that_changes_the_lessons_data_costs_nothing(tmp_path, scratch):
    lesson = Work(tiny_lesson()).add("setup", cell("given = [2]", "given_data"))
    lesson.write(double_negative=check("", "", "assert double(given[0]) == 4")["source"])
    room = Classroom(tmp_path).make(lesson.notebook)
    room.hand_in("right", room.right().add("double", scratch))
    room.hand_in("wrong", room.right(double="double = abs").add("double", scratch))
    rows = room.grade()
    assert (rows["right"].final_score, rows["wrong"].final_score) == (4, 2)


@pytest.mark.trial
def test_a_scratch_cell_that_moves_lesson_12s_batches_costs_nothing(tmp_path):
    name = "12_capstone"
    source = json.loads(lessons.notebook_path(lessons.SOURCE, name).read_bytes())
    answers = {
        each["id"]: "".join(each["source"])
        for each in source["cells"]
        if each["metadata"].get("nbgrader", {}).get("solution") and each["cell_type"] == "code"
    }
    room = Classroom(tmp_path, name, answers).make(source)
    moves = "for i, (x, y) in enumerate(test_batches):\n    test_batches[i] = x.cuda(), y.cuda()"
    room.hand_in("clean", room.right())
    room.hand_in("scratch", room.right().add(next(iter(answers)), moves))
    rows = room.grade()
    assert (rows["scratch"].status, rows["scratch"].score) == ("graded", rows["clean"].score)
    assert all(test.passed for test in rows["scratch"].record.tests)


@pytest.mark.usefixtures("one_runner")
def test_work_under_an_id_in_another_case_is_the_students(tiny):
    tiny.enrol_from_canvas("QX7RT2")
    tiny.hand_in("qx7rt2", tiny.right())
    tiny.grade()
    assert [(who, line["score"]) for who, line in tiny.exported().items()] == [("QX7RT2", "4")]
    assert tiny.uploaded() == {"QX7RT2": 4}
    if not tiny.folder("QX7RT2").exists():  # It already exists on a file system that ignores case.
        tiny.hand_in("QX7RT2", tiny.blank())
        assert {row.status for row in tiny.grade().values()} == {"review"}
        assert tiny.uploaded() == {}
