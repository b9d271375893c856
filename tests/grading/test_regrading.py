"""Grading a second time: what is run again, what changes, and what must survive."""

import os
import shutil
from datetime import datetime

import pytest
from nbgrader import api

from grading.courses import TINY, check

pytestmark = pytest.mark.usefixtures("one_runner")

FILE = f"{TINY}.ipynb"
ONLY_FOR_INTEGERS = "def double(number):\n    return int(number) * 2"


@pytest.fixture(scope="module")
def marked_template(tiny_template, tmp_path_factory):
    room = tiny_template.copy_to(tmp_path_factory.mktemp("marked") / "course")
    room.hand_in("a", {FILE: room.right(why="So."), "timestamp.txt": "2030-01-02 00:00:00 UTC"})
    room.hand_in("b", room.right(double=ONLY_FOR_INTEGERS))
    room.grade()
    room.mark("a", "why", comment="Say *more*.", manual_score=1.5, extra_credit=0.25)
    return room


@pytest.fixture
def marked(marked_template, tmp_path):
    """A graded course, in which student `a` has 4 autograded points and 1.75 manual points."""
    return marked_template.copy_to(tmp_path / "course")


def scores(rows):
    return {student: row.score for student, row in rows.items()}


def test_unchanged_work_is_not_run_again_but_its_feedback_follows_the_marks(marked):
    notebook, page = marked.folder("a", "autograded") / FILE, marked.folder("b", "feedback")
    before = notebook.stat().st_ino, page.stat().st_ino
    assert scores(marked.grade()) == {"a": 5.75, "b": 4}
    assert "0 run now, 2 unchanged" in marked.output
    assert (notebook.stat().st_ino, page.stat().st_ino) == before
    assert "5.75 / 6" in marked.feedback("a") and "<em>more</em>" in marked.feedback("a")


def test_a_forced_regrade_keeps_manual_marks_and_asks_for_none_again(marked):
    rows = marked.grade("--force")
    assert "2 run now" in marked.output and "changed:" not in marked.output
    assert (rows["a"].score, rows["a"].needs_manual_grade) == (5.75, False)


def test_a_changed_file_with_the_same_timestamp_has_no_score_until_it_is_regraded(marked):
    path = marked.folder("a") / FILE
    was = path.stat()
    path.write_text(path.read_text().replace("2 * number", "3 * number"))
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert scores(marked.current_rows()) == {"a": None, "b": 4}
    rows = marked.grade()
    assert (rows["a"].score, rows["a"].needs_manual_grade) == (3.75, True)
    assert "1 run now" in marked.output and "5.75 -> 3.75" in marked.output


def test_a_regrade_that_fails_leaves_no_stale_score_and_loses_no_mark(marked):
    good = (marked.folder("a") / FILE).read_bytes()
    marked.hand_in("a", "{")
    marked.hand_in("b", "")
    assert scores(marked.grade()) == {"a": None, "b": None}
    assert marked.gradebook_score("b") == 0
    assert "no score" in marked.feedback("b")
    assert not (marked.folder("b", "autograded") / FILE).exists()
    marked.hand_in("a", good)
    assert marked.grade()["a"].score == 5.75


def test_work_that_is_taken_back_loses_its_score_and_its_feedback(marked):
    shutil.rmtree(marked.folder("b"))
    assert marked.grade()["b"].status == "missing"
    assert marked.gradebook_score("b") == 0
    assert not (marked.folder("b", "feedback") / f"{TINY}.html").exists()


@pytest.mark.parametrize("release_first", [False, True])
def test_an_added_test_shows_whose_score_changed(marked, release_first):
    added = check("double_float", "", "assert double(0.5) == 1", points=3)
    marked.edit_source(lambda work: work.add("double_negative", added))
    if release_first:
        marked.hostwait("release")
        assert "double_float" in marked.blank().text
        assert scores(marked.current_rows()) == {"a": None, "b": None}
    rows = marked.grade()
    assert scores(rows) == {"a": 8.75, "b": 4}
    assert marked.output.partition("changed:")[2].split() == ["a", "5.75", "->", "8.75", "/", "9"]
    assert "<em>more</em>" in marked.feedback("a")


def test_a_fixed_test_counts_and_one_that_the_model_answer_fails_is_reported(marked):
    faulty = check("double_negative", "", "assert double(-1.5) == -2")["source"]
    marked.edit_source(lambda work: work.write(double_negative=faulty))
    assert scores(marked.grade()) == {"a": 4.75, "b": 4}
    assert "The model answer fails double_negative" in marked.output


def test_a_test_may_give_part_of_its_points_as_in_nbgrader(marked):
    marked.edit_source(lambda work: work.write(area_value="area(1) and 0.5"))
    assert marked.grade()["b"].score == 2.5


def test_a_cell_may_be_removed_unless_it_has_manual_marks(marked):
    marked.edit_source(lambda work: work.delete("double_negative"))
    assert scores(marked.grade()) == {"a": 4.75, "b": 3}
    marked.edit_source(lambda work: work.delete("why"))
    for command in ("grade", "release"):
        assert "manual marks" in marked.hostwait(command, fails=True)
    assert marked.gradebook_score("a") == 4.75


def test_due_dates_and_penalties_are_nbgraders(marked):
    marked.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
    with marked.course.gradebook() as gradebook:
        gradebook.update_or_create_assignment(TINY, duedate=datetime(2030, 1, 1))
    late = marked.grade()["a"]
    assert (late.status, late.score, late.late_penalty) == ("graded", 0, 5.75)
    assert "Late penalty" in marked.feedback("a")
    marked.hand_in("a", {"timestamp.txt": "2029-12-31 00:00:00 UTC"})
    assert marked.grade()["a"].score == 5.75


def test_a_lost_gradebook_is_filled_again_even_from_an_inactive_environment(marked, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    api.get_alembic_version.cache_clear()
    (marked.root / "gradebook.db").unlink()
    assert scores(marked.grade()) == {"a": 4, "b": 4}


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (lambda work: work.write(setup="import no_such_library"), "no_such_library"),
        (lambda work: work.duplicate("double_small"), "double_small"),
    ],
)
def test_a_broken_lesson_stops_grading_and_gives_nobody_a_zero(marked, edit, says):
    marked.edit_source(edit)
    assert says in marked.hostwait("grade", fails=True)
    assert marked.gradebook_score("b") == 4
