"""Tests importing and updating the roster of students."""

import json

from lms.tiny import CANVAS, LESSON, MOODLE


def test_students_are_printed_and_stored(course):
    output = course.roster("ID;First Name;Last Name;Email\n007;Bé;Birch;b@example.edu\n;;;\n8;;;")
    assert course.students() == {"007": ("Bé", "Birch", "b@example.edu"), "8": (None, None, None)}
    assert "007  Bé          Birch      b@example.edu" in output
    assert "Imported 2 students from a class list, 2 new." in output


def test_one_bad_row_imports_nothing(course):
    course.roster("id,name\na,Émile Ash")
    stored = (course.root / "lms/roster.json").read_bytes()
    output = course.roster("id,name\na,Émile Elm\nb,Bé Birch\n../c,Cy Cedar", fails=True)
    assert "Nothing was imported" in output
    assert "Row 4" in output
    assert course.students() == {"a": ("Émile", "Ash", None)}
    assert (course.root / "lms/roster.json").read_bytes() == stored


def test_a_changed_roster_updates_adds_and_drops_no_one(course):
    course.roster("id,name,email\n007,Émile Ash,a@example.edu\nb,Bé Birch,\nc,Cy Cedar,")
    output = course.roster("id,name,email\n7,Émile Ash,\nB,Bé Elm,b@example.edu\nd,Cy Cedar,")
    assert course.students() == {
        "007": ("Émile", "Ash", "a@example.edu"),
        "b": ("Bé", "Elm", "b@example.edu"),
        "c": ("Cy", "Cedar", None),
        "d": ("Cy", "Cedar", None),
    }
    assert "7 is 007" in output
    assert "b was Bé Birch, and is now Bé Elm" in output
    assert "Not in this file, and kept in the course: c." in output


def test_ids_that_differ_only_in_zeros_are_different_students(course):
    course.roster("id\n007")
    course.roster("id\n7\n007\n08\n8")
    assert set(course.students()) == {"007", "7", "08", "8"}


def test_canvas_students_are_known_by_login_without_the_test_student(course):
    output = course.roster(CANVAS.replace("cedar3", "cy cedar"))
    assert set(course.students()) == {"ash1", "birch2", "00013"}
    assert "Row 7 is Canvas's Test Student" in output


def test_students_from_a_list_keep_their_ids_in_canvas(course):
    course.roster("id,name,email\n00011,E. Ash,\nx2,Bé Birch,birch2@example.edu\nx3,Cy Cedar,")
    output = course.roster(CANVAS)
    assert "0 new" in output
    assert "Recognised by name alone: x3." in output
    course.collect({f"cedarcy_103_1_{LESSON}.ipynb": "c", f"x_101_2_{LESSON}.ipynb": "a"})
    assert course.submitted() == {"x3": "c", "00011": "a"}


def test_students_from_canvas_keep_their_ids_in_a_list(course):
    course.roster(CANVAS)
    course.roster("student number,email\n00012,birch@example.edu")
    assert len(course.students()) == 3
    assert course.students()["birch2"] == ("Bé", "Birch", "birch@example.edu")


def test_namesakes_are_never_merged_on_a_guess(course):
    course.roster("id,name\nx,Cy Cedar\ny,Cy Cedar")
    output = course.roster(CANVAS)
    assert "whether this is x or y, so it was added as cedar3" in output


def test_namesakes_in_a_worksheet_without_addresses_get_different_ids(course):
    worksheet = MOODLE.replace("Bé Birch", "Cy Cedar")
    for student in ("ash1", "birch2", "cedar3"):
        worksheet = worksheet.replace(f"{student}@example.edu", "")
    for _ in range(2):
        course.roster(worksheet)
        assert set(course.students()) == {"emile-ash", "cy-cedar", "cy-cedar-73"}


def test_a_name_cannot_steer_the_terminal(course):
    assert "?[2JCy" in course.roster("id,name\nc,\x1b[2JCy Cedar")


def test_a_damaged_or_newer_store_is_named(course):
    course.roster("id\na")
    store = course.root / "lms/roster.json"
    store.write_text(json.dumps({"version": 2}))
    assert "newer hostwait" in course.roster("id\nb", fails=True)
    store.write_text("{")
    assert "roster.json is damaged" in course.roster("id\nb", fails=True)


def test_a_file_that_is_not_there(course):
    assert "No such file" in course.run("roster", "absent.csv", fails=True).output
