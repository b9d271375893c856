"""From the LMS's files to the upload, and through nbgrader's exchange, with real grading."""

import multiprocessing
import os
import shutil
import sys

import pytest
from nbgrader.apps import nbgraderapp

from lms.tiny import (
    CANVAS,
    HALF_RIGHT,
    HOMEWORK,
    LESSON,
    MOODLE,
    RIGHT,
    SECRET,
    Class,
    make_course,
    rows_of,
    uploaded,
)


def test_canvas_from_roster_and_zip_to_the_upload(course):
    course.roster(CANVAS)
    course.collect(
        {
            f"ashémile_101_9001_{LESSON}.ipynb": course.notebook({}),
            f"ashémile_101_9005_{LESSON}-1.ipynb": course.notebook(RIGHT),
            "birchbé_LATE_102_9002_homework (1).ipynb": course.notebook(HALF_RIGHT),
        }
    )
    course.grade()
    assert rows_of(course.run("export", "--to", "canvas").stdout) == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", HOMEWORK],
        ["    Points Possible", "", "", "", "", "10.00"],
        ["Ash, Émile", "101", "00011", "ash1", "Lab 1", "10.00"],
        ["Birch, Bé", "102", "00012", "birch2", "Lab 1", "6.67"],
    ]
    assert [(r["student"], r["status"], r["score"], r["late"]) for r in course.exported()] == [
        ("ash1", "graded", "3", ""),
        ("birch2", "graded", "2", "yes"),
        ("cedar3", "missing", "", ""),
    ]

    course.collect({"birchbé_LATE_102_9010_homework.ipynb": course.notebook(RIGHT)})
    assert uploaded(course.run("export", "--to", "canvas")) == {HOMEWORK: {"ash1": "10.00"}}
    course.grade()
    assert uploaded(course.run("export", "--to", "canvas"))[HOMEWORK]["birch2"] == "10.00"


@pytest.mark.parametrize(
    ("newer", "status", "score"), [({}, "graded", "3"), (HALF_RIGHT, "review", "")]
)
def test_a_newer_copy_in_the_same_submission_costs_no_points(course, newer, status, score):
    course.collect(
        {
            f"ash_101_9001_{LESSON}.ipynb": course.notebook(RIGHT),
            f"ash_101_9005_{LESSON}-1.ipynb": course.notebook(newer),
        }
    )
    course.grade()
    assert [(row["status"], row["score"]) for row in course.exported()] == [(status, score)]


def test_moodle_from_roster_and_zip_to_the_upload(course):
    with (course.root / "nbgrader_config.py").open("a") as config:
        config.write('c.LateSubmissionPlugin.penalty_method = "zero"\n')
    course.set_due_date("2026-10-07 12:00:00 UTC")
    course.roster(MOODLE)
    course.collect(
        {
            f"Émile Ash_71_assignsubmission_file/{LESSON}.ipynb": course.notebook(HALF_RIGHT),
            f"Bé Birch_72_assignsubmission_file/{LESSON}.ipynb": course.notebook(RIGHT),
            f"Cy Cedar_73_assignsubmission_file/{LESSON}.ipynb": course.notebook(RIGHT)[:100],
        }
    )
    course.grade()
    expected = [row[:-1] for row in rows_of(MOODLE)[:3]]  # Without comments, and without Cedar.
    expected[1][4], expected[2][4] = "66.67", "0.00"
    assert rows_of(course.run("export", "--to", "moodle").stdout) == expected
    assert [(row["status"], row["late"], row["late_penalty"]) for row in course.exported()] == [
        ("graded", "", ""),
        ("graded", "yes", "3"),
        ("unreadable", "", ""),
    ]


def test_work_that_is_collected_again_without_late_loses_its_penalty(course):
    with (course.root / "nbgrader_config.py").open("a") as config:
        config.write('c.LateSubmissionPlugin.penalty_method = "zero"\n')
    course.set_due_date("2026-10-07 12:00:00 UTC")
    work = course.notebook(RIGHT)
    for late, expected in (("LATE_", ("0", "yes")), ("", ("3", "")), ("LATE_", ("0", "yes"))):
        course.collect({f"ash_{late}101_9001_{LESSON}.ipynb": work})
        course.grade()
        assert [(row["score"], row["late"]) for row in course.exported()] == [expected]


def test_brackets_and_a_plus_in_names_and_paths(tmp_path, monkeypatch):
    lesson = "03_C_[ops]"
    root = make_course(tmp_path / "ML [2027]" / "a+b", [lesson])
    monkeypatch.chdir(root)
    course = Class(root)
    # nbgrader refuses to release a lesson with a plus in its name, but source/ may contain one.
    (unreleased := root / "source/04_C++").mkdir()
    shutil.copy(root / f"source/{lesson}/{lesson}.ipynb", unreleased / "04_C++.ipynb")
    course.roster(CANVAS.replace("ash1", "ash+1").replace("Double it", "C ops"), "[a]+.csv")
    (folder := root.parent / "submissions [1]").mkdir()
    (folder / f"ashémile_101_9001_{lesson} [2].ipynb").write_text(course.notebook(RIGHT, lesson))
    (folder / "ashémile_101_9002_scratch [1].txt").write_text("")
    course.run("collect", lesson, folder)
    course.grade()
    result = course.run("export", "--to", "canvas", "--feedback", "[out]+.zip")
    assert uploaded(result) == {"HW 1: C ops (501)": {"ash+1": "10.00"}}
    assert "feedback of 1" in result.stderr
    assert "1 graded" in course.run("report", "--output", "[r]+.html").output
    assert "Points to 3" in course.run("gradescope", lesson).output
    assert {row["status"] for row in course.exported("04_C++")} == {"missing"}


@pytest.mark.skipif(sys.platform == "win32", reason="nbgrader has no exchange on Windows")
def test_the_exchange_carries_work_in_and_feedback_out(course, tmp_path, monkeypatch):
    exchange, home = tmp_path / "exchange", tmp_path / "home"
    for folder in (exchange, home / ".jupyter"):
        folder.mkdir(parents=True)
    (home / ".jupyter/nbgrader_config.py").write_text('c.CourseDirectory.course_id = "hostwait"')

    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(home / ".jupyter"))

    def nbgrader(command, folder, *options):
        options += (f"--Exchange.root={exchange}", f"--Exchange.cache={tmp_path / 'cache'}")

        def main():
            os.chdir(folder)
            sys.argv = ["nbgrader", command, LESSON, *options]
            nbgraderapp.main()

        # The real command, forked so that it need not import nbgrader each time.
        process = multiprocessing.get_context("fork").Process(target=main)
        process.start()
        process.join()
        assert process.exitcode == 0

    nbgrader("release_assignment", course.root)
    nbgrader("fetch_assignment", home)
    notebook = home / LESSON / f"{LESSON}.ipynb"
    assert SECRET not in notebook.read_text()
    notebook.write_text(course.notebook(HALF_RIGHT))
    nbgrader("submit", home)
    nbgrader("collect", course.root, "--update")
    course.grade()
    nbgrader("release_feedback", course.root)
    nbgrader("fetch_feedback", home)

    [row] = course.exported()
    assert (row["status"], row["score"]) == ("graded", "2")
    [fetched] = (home / LESSON).glob(f"feedback/*/{LESSON}.html")
    written = course.course.feedback(row["student"], LESSON) / fetched.name
    assert fetched.read_bytes() == written.read_bytes()
    assert "The hidden test on line 2 failed" in fetched.read_text("utf-8")
    assert SECRET not in fetched.read_text("utf-8")
