"""Tests every lesson with the real grader, including its sandbox and separate namespaces."""

import json
import random

import pytest

from grading.courses import FLAGS, Work
from hostwait import lessons
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.submission import rebuild_submission
from hostwait.runner.grader.run import Runner
from lessons.cells import sample_answers

NAMES = lessons.names(lessons.SOURCE)


@pytest.fixture(scope="module")
def course():
    read = {name: Lesson.read(lessons.notebook_path(lessons.SOURCE, name)) for name in NAMES}
    with Runner(list(read.values()), sandbox=not FLAGS) as runner:
        yield runner, read


def solved(lesson):
    work = Work(json.loads(lessons.notebook_path(lessons.RELEASE, lesson.name).read_bytes()))
    return work.write(**{cell.id: cell.node["source"] for cell in lesson.cells if cell.is_editable})


@pytest.mark.trial
@pytest.mark.parametrize("name", NAMES)
def test_model_answers_earn_every_point_even_with_no_metadata(course, name, tmp_path):
    runner, read = course
    (tmp_path / f"{name}.ipynb").write_text(solved(read[name]).strip().text)
    outcome = runner.run(read[name], tmp_path)
    assert [test for test in outcome.tests if not test.passed] == []
    assert (outcome.status, len(outcome.repairs)) == ("graded", 1), outcome.repairs


@pytest.mark.parametrize(
    ("name", "exercise", "verdict", "sample", "lost"),
    [
        ("18_compile", "solve_or_keep", "right", "cond", ""),
        ("19_data_parallel", "train_together", "wrong", "unchanged", "on GPUs they would hang"),
    ],
)
def test_dynamo_and_ranks_work_in_the_sandbox(
    course, tmp_path, name, exercise, verdict, sample, lost
):
    runner, read = course
    (answer,) = (each for each in sample_answers(name)[exercise][verdict] if each["id"] == sample)
    work = Work(json.loads(lessons.notebook_path(lessons.RELEASE, name).read_bytes()))
    (tmp_path / f"{name}.ipynb").write_text(work.write(**{exercise: answer["source"]}).text)
    outcome = runner.run(read[name], tmp_path)
    assert outcome.status == "graded"
    assert sum(test.passed for test in outcome.tests) == (not lost)
    assert lost in " ".join(" ".join(test.diagnosis for test in outcome.tests).split())


@pytest.mark.parametrize("name", NAMES)
def test_every_answer_is_found_after_any_mix_of_damage(name, tmp_path):
    lesson = Lesson.read(lessons.notebook_path(lessons.SOURCE, name))
    locked = [cell.id for cell in lesson.cells if not cell.is_editable]
    answers = {each.answer: "".join(each.answer.node["source"]) for each in lesson.exercises}
    path, chance = tmp_path / "damaged.ipynb", random.Random(0)
    for _ in range(20):
        work = solved(lesson).delete(*chance.sample(locked, chance.randrange(6)))
        for twin in chance.sample(work.cells, chance.randrange(3)):
            work.duplicate(twin["id"])
        if chance.random() < 0.5:
            chance.shuffle(work.cells)
        path.write_text((work.strip() if chance.random() < 0.5 else work).text)
        rebuilt = rebuild_submission(lesson, path)
        assert {p.cell: p.source for p in rebuilt.pieces if p.cell in answers} == answers
        assert not rebuilt.review_reasons
