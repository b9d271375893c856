"""Tests exporting grades as CSV, and for Canvas and Moodle."""

import os
import subprocess
import sys

import pytest

from hostwait.classroom.grading.results import Status
from hostwait.lms.export import column_matching
from lms.canvas_model import Canvas
from lms.marks import hand_in, mark, mark_by_hand
from lms.tiny import CANVAS, HOMEWORK, LESSON, MOODLE, MOODLE_GERMAN, OTHER, rows_of, uploaded

GRADE = 4


def column(result, at, separator=","):
    return [row[at] for row in rows_of(result.stdout, separator)]


def test_the_csv_has_a_status_for_everyone_and_no_score_for_missing_work(course):
    course.roster('id,last name\na,"Ash, Jr."\nb,"Bé ""B"" Birch"\nc,\nd,\ne,')
    mark(course, "a", 2)
    mark(course, "b", 0)
    mark(course, "c", 0, status=Status.UNREADABLE)
    hand_in(course, "d")
    rows = course.exported()
    assert [(r["student"], r["lesson"], r["status"], r["score"], r["max_score"]) for r in rows] == [
        ("a", LESSON, "graded", "2", "3"),
        ("b", LESSON, "graded", "0", "3"),
        ("c", LESSON, "unreadable", "", "3"),
        ("d", LESSON, "ungraded", "", "3"),
        ("e", LESSON, "missing", "", "3"),
    ]
    assert [row["last_name"] for row in rows[:2]] == ["Ash, Jr.", 'Bé "B" Birch']
    assert {row["status"] for row in course.exported(OTHER)} == {"missing"}


@pytest.mark.parametrize("name", ["=1+1", "+1+cmd", "-2+3", "@SUM(A1)", '="=1+1"'])
def test_a_name_never_becomes_a_formula(course, name):
    quoted = '"' + name.replace('"', '""') + '"'
    course.roster(CANVAS.replace('"Ash, Émile"', quoted))
    course.roster(MOODLE.replace('"Émile Ash"', quoted))
    for student in course.students():
        mark(course, student, 3)
    for to in ("csv", "canvas", "moodle"):
        cells = [cell for row in rows_of(course.run("export", "--to", to).stdout) for cell in row]
        assert any(cell.startswith("'") for cell in cells)
        assert {cell for cell in cells if cell.startswith(tuple("=+-@"))} <= {"-"}


def test_canvas_keeps_grades_and_excuses_that_we_have_nothing_for(course):
    text = CANVAS.replace("EX,,", "EX,EX,").replace("4.50,,", "4.50,7.25,").replace("A,,", "A,1,")
    course.roster(text)
    mark(course, "ash1", 3)
    hand_in(course, "birch2")
    mark(course, "cedar3", 2)
    mark(course, "visitor", 2)
    result = course.run("export", "--to", "canvas")
    assert uploaded(result) == {HOMEWORK: {"cedar3": "6.67"}}
    for note in (
        "scaled from 3 points to 10",
        "Left as EX: ash1",
        f"Not filled in (ungraded: run `hostwait grade {LESSON}`): birch2",
        "Changed: cedar3 from 1 to 6.67",
        "not in this file: visitor",
    ):
        assert note in result.stderr


def test_canvas_keeps_its_separator_and_decimal_mark(course):
    course.roster("\n".join(";".join(row).replace(".", ",") for row in rows_of(CANVAS)))
    mark(course, "ash1", 1)
    assert uploaded(course.run("export", "--to", "canvas"), ";") == {HOMEWORK: {"ash1": "3,33"}}


def test_a_canvas_file_that_was_reworked_comes_out_as_canvas_wants_it(course):
    grid = rows_of(CANVAS)
    lines = ["\t".join(["", *row[1:], row[0]]) for row in grid]
    course.roster(
        "\n".join(["A title", lines[0].replace("SIS", "sis"), *lines[1:]]).encode("utf-16")
    )
    mark(course, "ash1", 3)
    header, _, row = rows_of(course.run("export", "--to", "canvas").stdout)
    assert (header, row) == ([*grid[0][:5], HOMEWORK], [*grid[3][:5], "10.00"])


@pytest.mark.parametrize(
    ("title", "fits"),
    [
        (LESSON, True),
        ("Lesson 1", True),
        ("hostwait 01: arithmetic", True),
        ("double-it", True),
        ("Lesson 10", False),
        ("Homework 1", False),
        ("Double items", False),
        ("Lesson 1 quiz", False),
        ("Exam 2: Double it", False),
    ],
)
def test_the_canvas_column_of_a_lesson(course, title, fits):
    course.roster(CANVAS.replace("HW 1: Double it", title))
    mark(course, "ash1", 3)
    result = course.run("export", "--to", "canvas")
    if fits:
        assert uploaded(result) == {f"{title} (501)": {"ash1": "10.00"}}
    else:
        assert column(result, 5) == [LESSON, "3.00", "3.00"]
        assert "one was added" in result.stderr


def test_a_lesson_of_one_word_does_not_claim_a_longer_title():
    assert column_matching.mentions("HW 9: Capstone", "12_capstone")
    assert not column_matching.mentions("Capstone proposal", "12_capstone")


def test_a_column_can_be_named_and_is_never_guessed(course):
    course.roster(CANVAS.replace("Quiz", "Double it again"))
    mark(course, "birch2", 3)
    assert "Several columns fit" in course.run("export", "--to", "canvas", fails=True).stderr
    refusal = course.run("export", "--to", "canvas", "--column", "exam", fails=True)
    assert "HW 1: Double it (501)" in refusal.stderr
    assert refusal.stdout == ""
    result = course.run("export", "1", "--to", "canvas", "--column", "500")
    assert uploaded(result) == {"Double it again (500)": {"birch2": "5.00"}}


def with_first_column(title):
    """Birch has 4.50 of 5 under `title`, and "Homework 3" is empty."""
    return CANVAS.replace("Quiz", title).replace("HW 1: Double it", "Homework 3")


def test_a_graded_quiz_on_the_lesson_is_not_overwritten(course):
    course.roster(with_first_column("Lesson 1 quiz"))
    mark(course, "birch2", 3)
    result = course.run("export", "--to", "canvas")
    assert uploaded(result) == {LESSON: {"birch2": "3.00"}}
    assert "--column" in result.stderr


@pytest.mark.parametrize("title", ["Lesson 1", "Lesson 1 warm-up", "Essay on double it"])
@pytest.mark.parametrize("student", ["birch2", "ash1"])
def test_a_column_that_holds_other_grades_is_never_guessed(course, title, student):
    course.roster(with_first_column(title))
    mark(course, student, 3)
    refusal = course.run("export", "--to", "canvas", fails=True)
    assert "holds other grades" in refusal.stderr
    assert "Homework 3 (501)" in refusal.stderr
    assert refusal.stdout == ""


@pytest.mark.parametrize("choice", [[], ["--column", "Homework 3"]])
def test_a_regrade_goes_where_the_first_grades_went(course, choice):
    course.roster(CANVAS.replace("HW 1: Double it", "Homework 3" if choice else "Lesson 1"))
    mark(course, "birch2", 3)
    course.roster(course.run("export", "--to", "canvas", *choice).stdout)
    mark_by_hand(course, "birch2", LESSON, "negate_value", 0)
    result = course.run("export", "--to", "canvas")
    assert "birch2 from 10.00 to 6.67" in result.stderr


def test_a_column_that_holds_only_our_grades_needs_no_record(course):
    course.roster(CANVAS.replace("HW 1: Double it", "Lesson 1").replace("4.50,,", "4.50,6.67,"))
    mark(course, "birch2", 2)
    mark(course, "ash1", 3)
    (course.root / "lms/columns.json").write_text("[")
    assert column(course.run("export", "--to", "canvas"), 5)[2:] == ["10.00", "6.67"]


@pytest.mark.parametrize("name", ["Grades-GPU101-Essay-55.csv", "Grades-Lesson 1 quiz-55.csv"])
def test_a_worksheet_that_holds_other_grades_is_never_guessed(course, name):
    course.roster(MOODLE.replace('grading",,', 'grading",45.00,'), name)
    mark(course, "ash1@example.edu", 3)
    assert "its own" in course.run("export", "--to", "moodle", fails=True).stderr


def test_the_regrades_that_moodle_would_skip_are_named(course):
    graded = MOODLE_GERMAN.replace('14:03",-', '14:03","Samstag, 10. Oktober 2026, 09:00"')
    course.roster(graded.replace('abgegeben",,', 'abgegeben","5,00",', 1), "Double it.csv")
    mark(course, "ash1@example.edu", 3)
    mark(course, "birch2@example.edu", 3)
    said = course.run("export", "--to", "moodle").stderr
    assert 'modified more recently in Moodle": ash1@example.edu.' in said


def test_locked_grades_and_drafts_are_named(course):
    text = MOODLE.replace("Submitted for grading - 2 days late", "Draft (not submitted)")
    text = text.replace('2:03 PM",-', '2:03 PM","Friday, 9 October 2026, 1:00 PM"')
    course.roster(text.replace("Yes", "No", 1))
    mark(course, "ash1@example.edu", 3)
    mark(course, "birch2@example.edu", 3)
    said = course.run("export", "--to", "moodle").stderr
    assert "will skip it: ash1@example.edu." in said
    assert "as a draft: birch2@example.edu." in said
    assert "more recently" not in said


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
def test_a_full_disk_is_named(course):
    course.roster(CANVAS)
    mark(course, "ash1", 3)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "hostwait", "export"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "No space left on device" in line
    assert "do not upload" in line


def test_a_score_that_awaits_the_instructor_is_not_uploaded(course):
    course.roster(CANVAS.replace("Quiz", "Halve it"))
    mark(course, "birch2", 2, status=Status.REVIEW, message="Two notebooks.")
    mark(course, "birch2", 3, OTHER)
    assert uploaded(course.run("export", "--to", "canvas")) == {}
    mark_by_hand(course, "birch2", LESSON, "negate_value", 0)
    mark_by_hand(course, "birch2", OTHER, "essay", 1)
    result = course.run("export", "--to", "canvas")
    assert uploaded(result) == {"Halve it (500)": {"birch2": "4.00"}}
    assert f"hostwait accept {LESSON}" in result.stderr
    course.run("accept", LESSON, "birch2")
    assert uploaded(course.run("export", "--to", "canvas"))[HOMEWORK] == {"birch2": "6.67"}


@pytest.fixture
def canvas(course):
    assignments = {1: ("Double it", 3), 2: ("Halve it", 5), 3: ("Essay", 10)}
    model = Canvas({101: "ash", 102: "birch"}, assignments)
    model.grades[101, 3] = 2.0
    course.roster(model.download())
    return model


def test_an_upload_undoes_no_grade_that_was_given_since_the_roster_was_imported(course, canvas):
    mark(course, "ash", 3)
    canvas.upload(course.run("export", LESSON, "--to", "canvas").stdout)
    canvas.grades |= {(101, 3): 9.0, (102, 3): 7.0, (102, 1): 1.5, (101, 2): "EX"}
    before = dict(canvas.grades)
    mark(course, "birch", 2, OTHER)
    mark_by_hand(course, "birch", OTHER, "essay", 2)
    canvas.upload(course.run("export", OTHER, "--to", "canvas").stdout)
    assert canvas.grades == before | {(101, 1): 3.0, (102, 2): 4.0}


def test_lessons_with_different_students_never_share_an_upload(course, canvas):
    mark(course, "ash", 3)
    mark(course, "birch", 2, OTHER)
    mark_by_hand(course, "birch", OTHER, "essay", 2)
    refusal = course.run("export", "--to", "canvas", fails=True)
    assert f"hostwait export {OTHER} --to canvas" in refusal.stderr and not refusal.stdout
    canvas.upload(course.run("export", LESSON, "--to", "canvas").stdout)
    course.roster(canvas.download())
    assert uploaded(course.run("export", "--to", "canvas")) == {"Halve it (2)": {"birch": "4.00"}}


def test_a_localised_worksheet(course):
    course.roster(MOODLE_GERMAN)
    mark(course, "birch2@example.edu", 2)
    header, _, birch = rows_of(MOODLE_GERMAN)
    birch[GRADE] = "6,67"
    assert rows_of(course.run("export", "--to", "moodle").stdout) == [header, birch]


def test_each_lesson_has_its_own_worksheet(course):
    for lesson, tens in ((LESSON, 7), (OTHER, 8)):
        course.roster(MOODLE.replace("Participant 7", f"Participant {tens}"))
        course.collect({f"Émile Ash_{tens}1_assignsubmission_file/a.ipynb": "{}"}, lesson)
        mark(course, "ash1@example.edu", 3, lesson)
    mark_by_hand(course, "ash1@example.edu", OTHER, "essay", 0)
    assert f"{OTHER} goes into" in course.run("export", "--to", "moodle").stderr
    for lesson, expected in (
        (LESSON, ["Participant 71", "100.00"]),
        (OTHER, ["Participant 81", "60.00"]),
    ):
        row = rows_of(course.run("export", lesson, "--to", "moodle").stdout)[1]
        assert [row[0], row[GRADE]] == expected


def test_grades_never_go_into_another_assignments_worksheet(course):
    course.roster(MOODLE)
    course.collect({"Émile Ash_81_assignsubmission_file/a.ipynb": "{}"})
    assert "its own" in course.run("export", "--to", "moodle", fails=True).stderr


def test_a_worksheet_is_known_by_its_file_name(course):
    course.roster(MOODLE, "Grades-GPU101-Double it-55.csv")
    course.roster(MOODLE.replace("Participant 7", "Participant 8"), "Grades-GPU101-Halve it-56.csv")
    mark(course, "ash1@example.edu", 3)
    assert column(course.run("export", "--to", "moodle"), 0)[1] == "Participant 71"


def test_a_worksheet_that_could_be_of_two_lessons_is_not_guessed_at(course):
    course.roster(MOODLE)
    for lesson in (LESSON, OTHER):
        hand_in(course, "ash1@example.edu", lesson)
    assert "Name one" in course.run("export", "--to", "moodle", fails=True).stderr


def test_a_worksheet_with_a_scale_is_refused(course):
    course.roster(MOODLE.replace("Maximum Grade", "Scale").replace("100.00", "Pass"))
    hand_in(course, "ash1@example.edu")
    assert "grade type to Point" in course.run("export", "--to", "moodle", fails=True).stderr


@pytest.mark.parametrize("to", ["canvas", "moodle"])
def test_without_the_lms_file_the_next_step_is_named(course, to):
    assert "hostwait roster" in course.run("export", "--to", to, fails=True).stderr
