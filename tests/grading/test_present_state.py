"""Tests that grades follow later changes to the course.

A grade is recomputed where possible. Otherwise it is withheld.
"""

import json
from datetime import datetime

import pytest

from grading.courses import TINY, check
from hostwait import installation
from hostwait.classroom.grading import record

pytestmark = pytest.mark.usefixtures("one_runner")

FILE = f"{TINY}.ipynb"
DUE = datetime(2030, 1, 1)
ZERO = "c.LateSubmissionPlugin.penalty_method = 'zero'"
HALF = """
from nbgrader.plugins import BasePlugin
class Half(BasePlugin):
    def late_submission_penalty(self, student_id, score, total_seconds_late):
        return score / 2
c.AssignLatePenalties.plugin_class = Half"""
TWO_ANSWERS = "def double(number):\n    return number + number"


@pytest.fixture(scope="module")
def template(tiny_template, tmp_path_factory, one_runner):
    room = tiny_template.copy_to(tmp_path_factory.mktemp("present") / "course")
    room.enrol_from_canvas("ann", "bo")
    room.set_due(DUE)
    room.collect("ann", room.right(why="So."), late=True)
    room.collect("bo", room.right(why="Thus.").duplicate("double", TWO_ANSWERS))
    room.grade()
    for student in ("ann", "bo"):
        room.mark(student, "why", manual_score=2)
    return room


@pytest.fixture
def room(template, tmp_path):
    """Ann and Bo have correct answers and manual marks. Ann is late, and Bo is under review."""
    copy = template.copy_to(tmp_path / "course")
    copy.canvas_ids = template.canvas_ids
    return copy


def worth(name, points):
    def edit(work):
        work[name]["metadata"]["nbgrader"]["points"] = points
        return work

    return edit


def test_a_late_policy_applies_at_once_and_so_does_its_removal(room):
    room.configure(ZERO)
    assert room.uploaded() == {"ann": 0}
    room.configure("c.LateSubmissionPlugin.penalty_method = 'none'")
    assert room.uploaded() == {"ann": 6}


@pytest.mark.parametrize(
    "pardon",
    [
        lambda room: room.collect("ann", room.right(why="So.")),
        lambda room: room.extend("ann", days=1),
        lambda room: room.set_due(None),
        lambda room: (room.folder("ann") / "timestamp.txt").unlink(),
        lambda room: room.hand_in("ann", {"timestamp.txt": "2029-01-01 00:00:00 UTC"}),
    ],
    ids=["collected-on-time", "extension", "no-date", "no-time", "earlier-time"],
)
def test_work_that_is_no_longer_late_gets_its_points_back_with_no_run(room, pardon):
    room.configure(ZERO)
    assert room.grade()["ann"].score == 0
    pardon(room)
    assert room.uploaded() == {"ann": 6}
    room.grade()
    assert "0 run now" in room.output and "Late penalty" not in room.feedback("ann")
    with room.course.gradebook() as gradebook:
        stored = gradebook.find_submission(TINY, "ann")
        assert (stored.total_seconds_late, stored.notebooks[0].late_submission_penalty) == (0, None)


@pytest.mark.parametrize("due", [datetime(2030, 1, 1, 1), datetime(2031, 1, 1)])
def test_a_later_due_date_cannot_pardon_work_whose_time_is_unknown(room, due):
    room.configure(ZERO)
    room.set_due(due)
    line = room.exported()["ann"]
    assert (line["status"], line["score"], line["late"]) == ("review", "", "yes")
    assert "hostwait extend" in line["message"]
    room.hostwait("accept", TINY, "ann")
    assert room.uploaded() == {"ann": 0}
    room.collect("ann", room.right(why="So."))
    assert room.uploaded() == {"ann": 6}


def test_a_later_due_date_pardons_work_whose_time_is_known(room):
    room.configure(ZERO)
    room.hand_in("ann", {"timestamp.txt": "2030-01-01 00:30:00 UTC"})
    assert room.uploaded() == {"ann": 0}
    room.set_due(datetime(2030, 1, 1, 1))
    assert room.uploaded() == {"ann": 6}


def test_an_extension_is_granted_and_taken_back(room):
    room.configure(ZERO)
    room.hand_in("ann", {"timestamp.txt": "2030-01-03 00:30:00 UTC"})
    assert "Late, 0 / 6" in room.hostwait("extend", TINY, "ann", "--days", "2")
    said = room.hostwait("extend", TINY, "ann", "--days", "2", "--hours", "1")
    assert "due 2030-01-03 01:00 UTC. On time, 6 / 6" in said
    assert [room.exported()["ann"][column] for column in ("score", "late")] == ["6", ""]
    assert "Late penalty" not in room.feedback("ann")
    room.hostwait("extend", TINY, "ann", "--undo")
    assert [room.exported()["ann"][column] for column in ("score", "late")] == ["0", "yes"]


def test_an_extension_can_come_before_the_work(tiny):
    tiny.enrol_from_canvas("ann")
    tiny.set_due(DUE)
    tiny.configure(ZERO)
    assert "no student called 'an'" in tiny.hostwait("extend", TINY, "an", "--days=1", fails=True)
    assert "--days or --hours" in tiny.hostwait("extend", TINY, "ann", fails=True)
    tiny.hostwait("extend", TINY, "ann", "--days", "1")
    assert tiny.exported()["ann"]["status"] == "missing"
    tiny.collect("ann", tiny.right(), late=True)
    assert (tiny.grade()["ann"].final_score, tiny.exported()["ann"]["late"]) == (4, "")


@pytest.mark.parametrize(
    ("time", "uploaded"),
    [
        ("2030-01-01 01:30:00 +0200", {"ann": 6}),
        ("2029-12-31T23:30:00-01:00", {"ann": 0}),
        ("2029-12-31 23:30:00 America/Chicago", {"ann": 0}),
        ("2029-12-31 11:30 PM", {}),
        ("2029-12-31 23:30:00 XYZ", {}),
        ("01/02/2029 09:00", {}),
    ],
)
def test_a_time_is_read_in_its_zone_or_not_at_all(room, time, uploaded):
    room.configure(ZERO)
    room.hand_in("ann", {"timestamp.txt": time})
    assert room.uploaded() == uploaded


def test_a_penalty_follows_a_manual_mark_in_the_export_and_in_formgraders_feedback(room):
    room.configure(HALF)
    room.grade()
    room.mark("ann", "why", manual_score=1)
    assert room.uploaded() == {"ann": 2.5}
    assert room.press("generate_feedback", "ann")["success"]
    assert "2.5 / 6" in room.feedback("ann")


@pytest.mark.parametrize("release", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda room: room.edit_source(worth("area_value", 11)),
        lambda room: room.edit_source(lambda w: w.write(double_negative="assert double(0) == 0")),
        lambda room: room.edit_source(lambda w: w.add("area_value", check("more", "", "area(3)"))),
        lambda room: (room.source.parent / "data.csv").write_text("1,2"),
        lambda room: room.configure("c.GradeSubmission.timeout = 7"),
    ],
    ids=["points", "test", "new-test", "data", "limits"],
)
def test_a_changed_lesson_withholds_its_grades_and_names_the_command(room, change, release):
    change(room)
    if release:
        room.hostwait("release")
    line = room.exported()["ann"]
    assert (line["status"], line["score"]) == ("ungraded", "")
    assert f"hostwait grade {TINY}" in line["message"]
    assert room.uploaded() == {}
    assert not room.press("generate_feedback", "ann")["success"]
    assert not list(room.folder("ann", "feedback").glob("*.html"))
    room.grade()
    assert room.uploaded() == {"ann": 6}


def test_a_mark_given_out_of_other_points_is_asked_for_again(room):
    room.edit_source(worth("why", 10))
    assert room.grade()["ann"].needs_manual_grade
    assert room.uploaded() == {}


@pytest.mark.parametrize("newer", ["torch", "hostwait"])
def test_a_newer_checker_runs_the_work_again_and_voids_nothing(room, newer, monkeypatch, tmp_path):
    if newer == "torch":
        monkeypatch.setattr(record.metadata, "version", lambda name: "99")
    else:
        monkeypatch.setattr(installation, "PACKAGE", tmp_path)
        monkeypatch.setattr(record, "code_digest", installation.code_digest.__wrapped__)
    record.checker_digest.cache_clear()
    try:
        assert room.uploaded() == {"ann": 6}
        room.grade()
        assert "2 run now" in room.output
        assert room.uploaded() == {"ann": 6}
    finally:
        record.checker_digest.cache_clear()


@pytest.mark.parametrize("damage", ["", "{", None])
def test_a_lost_record_does_not_turn_a_review_into_a_grade(room, damage):
    path = room.folder("bo", "autograded") / "hostwait.json"
    path.unlink()
    if damage is not None:
        path.write_text(damage)
    assert room.exported()["bo"]["status"] == "ungraded"
    assert room.grade()["bo"].status == "review"


def test_formgraders_autograde_keeps_a_mark_on_unchanged_work(room):
    before = room.grade()
    assert room.press("autograde", "ann")["success"]
    assert room.current_rows() == before
    room.grade()
    assert "0 run now" in room.output


def test_formgraders_autograde_takes_a_renamed_file_and_flags_a_review(room):
    room.hand_in("cy", {"mine (1).ipynb": room.right()})
    room.hand_in("di", room.right().duplicate("double", TWO_ANSWERS))
    for _ in range(2):
        assert all(room.press("autograde", student)["success"] for student in ("cy", "di"))
        rows = room.current_rows()
        assert [(rows[s].status, rows[s].score) for s in ("cy", "di")] == [
            ("graded", 4),
            ("review", 4),
        ]
    assert (room.is_flagged("cy"), room.is_flagged("di")) == (False, True)
    assert "4 / 6" in room.feedback("cy")


def test_formgraders_autograde_touches_one_student_and_says_what_it_cannot_read(room):
    room.hand_in("cy", "{")
    room.hand_in("di", room.right())
    pressed = room.press("autograde", "cy")
    assert not pressed["success"] and "cut short" in pressed["log"]
    rows = room.current_rows()
    assert (rows["cy"].status, rows["di"].status) == ("unreadable", "ungraded")


def test_only_explicit_acceptance_clears_a_review(room):
    room.mark("bo", "double_small", manual_score=1)
    assert "bo" not in room.uploaded()
    assert "not final" in room.feedback("bo")
    assert "accepted at 6 / 6" in room.hostwait("accept", "1", "bo")
    assert room.uploaded()["bo"] == 6
    assert not room.is_flagged("bo") and "not final" not in room.feedback("bo")
    room.hostwait("accept", "1", "bo", "--undo")
    assert "bo" not in room.uploaded() and room.is_flagged("bo")


def test_an_acceptance_survives_a_new_run_but_not_new_work_or_a_new_cause(room):
    room.hostwait("accept", TINY, "bo")
    room.grade("--force")
    room.press("autograde", "bo")
    assert room.uploaded()["bo"] == 6 and not room.is_flagged("bo")
    room.hand_in("bo", {"timestamp.txt": "soon"})
    assert room.exported()["bo"]["status"] == "review"
    (room.folder("bo") / "timestamp.txt").unlink()
    room.hand_in("bo", {"notes.txt": "new"})
    assert room.grade()["bo"].status == "review"


def test_the_flag_goes_when_the_cause_does(room):
    room.hand_in("bo", room.right())
    room.grade()
    assert not room.is_flagged("bo")


@pytest.mark.parametrize(("who", "says"), [("ann", "not under review"), ("zed", "no student")])
def test_accepting_the_wrong_student_changes_nothing(room, who, says):
    output = room.hostwait("accept", TINY, "bo", who, fails=True)
    assert says in output and f"Under review in {TINY}: bo." in output
    assert "bo" not in room.uploaded()


def test_a_late_policy_that_fails_is_named(room):
    room.configure(HALF.replace("score / 2", "score / 0"))
    assert "The late policy Half failed for ann" in room.hostwait("export", fails=True)


def test_a_lesson_that_is_still_being_written_holds_up_no_export(room):
    (room.root / "source" / "02_draft").mkdir()
    (room.root / "source" / "02_draft" / "02_draft.ipynb").write_text(json.dumps({"cells": 3}))
    assert TINY in room.hostwait("export")
