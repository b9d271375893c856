"""Tests collecting submissions from Canvas and Moodle downloads."""

import struct
import unicodedata
import zipfile
from datetime import datetime

import pytest

from hostwait.classroom import staging
from hostwait.lms.collect import archive
from lms.tiny import CANVAS, LESSON, MOODLE, MOODLE_GERMAN, OTHER, zipped

NOTEBOOK = f"{LESSON}.ipynb"
ASH, BIRCH = f"ashémile_101_9001_{NOTEBOOK}", f"birchbé_LATE_102_9002_{NOTEBOOK}"
ASH_IN_MOODLE = f"Émile Ash_71_assignsubmission_file/{NOTEBOOK}"
BIRCH_IN_MOODLE = f"Bé Birch_72_assignsubmission_file/{NOTEBOOK}"
DUE = datetime(2026, 10, 7, 12)


def files_of(course, student):
    folder = course.course.submitted(student, LESSON)
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in paths}


def timestamp(course, student):
    return course.course.directory.get_existing_timestamp(course.course.submitted(student, LESSON))


def late(course):
    return [row["student"] for row in course.exported() if row["late"]]


@pytest.mark.parametrize(
    "name",
    [
        "ashémile_101_9001_my work (2).ipynb",
        f"ashémile_101_9001_{NOTEBOOK}.json",
        f"ash_smithémile_LATE_101_9001_{NOTEBOOK}",
        f"_101_9001_{NOTEBOOK}",
        f"submissions (1)/{ASH}",
        f"Downloads\\submissions\\{ASH}",
    ],
)
def test_canvas_names(course, name):
    course.roster(CANVAS)
    clutter = {f"__MACOSX/._{ASH}": "fork", ".DS_Store": "", "Thumbs.db": "", "submissions/": ""}
    assert "Not matched" not in course.collect({name: "work", **clutter})
    assert course.submitted() == {"ash1": "work"}


@pytest.mark.parametrize(
    "name",
    [
        ASH_IN_MOODLE,
        "Émile Ash_71_assignsubmission_file_/renamed.ipynb",
        f"Émile Ash_71_assignsubmission_file_{NOTEBOOK}",
        f"GPU101-Homework_3_4_/Émile Ash_71_assignsubmission_file/hw/{NOTEBOOK}",
        f"Lab 1-Émile Ash_71_assignsubmission_file_/{NOTEBOOK}",
        f"Participant_71_assignsubmission_file/{NOTEBOOK}",
        f"Émile Ash_71_assignsubmission_file\\{NOTEBOOK}",
        unicodedata.normalize("NFD", ASH_IN_MOODLE),
    ],
)
def test_moodle_names(course, name):
    course.roster(MOODLE)
    assert "matched by name" not in course.collect({name: "work"})
    assert course.submitted() == {"ash1@example.edu": "work"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp850"])
def test_names_whose_encoding_the_archive_does_not_state(course, encoding):
    course.roster("id,name\nash,Émile Ash")
    letter = "É".encode(encoding)
    stand_in = b"#" * len(letter) + b"mile"
    data = zipped({ASH_IN_MOODLE.replace("Émile", stand_in.decode()): "work"})
    assert "matched by name" in course.collect(data.replace(stand_in, letter + b"mile"))
    assert course.submitted() == {"ash": "work"}


def test_a_download_that_the_browser_unpacked(course, tmp_path):
    (tmp_path / "submissions").mkdir()
    (tmp_path / "submissions" / ASH).write_text("work")
    course.run("collect", "1", tmp_path / "submissions")
    assert course.submitted() == {"101": "work"}


def test_the_last_of_several_uploads_is_the_submission(course):
    uploads = {f"a_101_12_{LESSON}-1.ipynb": "new", f"a_101_9_{NOTEBOOK}": "old"}
    output = course.collect({**uploads, "a_101_13_scratch.ipynb": "", "a_101_14_util.py": "x"})
    assert f"the newest is {LESSON}-1.ipynb" in output
    found = files_of(course, "101")
    assert "old" in found.values()
    assert (found[NOTEBOOK], found["scratch.ipynb"], found["util.py"]) == ("new", "", "x")


def test_notebooks_in_no_order_are_all_kept(course):
    assert "2 notebooks" in course.collect({"a_101_1_one.ipynb": "1", "a_101_2_two.ipynb": "2"})
    assert files_of(course, "101") == {"one.ipynb": "1", "two.ipynb": "2"}


def test_a_notebook_inside_a_students_own_zip(course):
    inner = zipped(
        {"hw/mine.ipynb": "work", "hw/util.py": "x", "../out": "", "__MACOSX/hw/._a": ""}
    )
    output = course.collect(
        {"a_101_1_hw.zip": inner, "b_102_2_hw.zip": "cut", "c_103_text.html": ""}
    )
    assert files_of(course, "101") == {NOTEBOOK: "work", "util.py": "x"}
    assert files_of(course, "102") == {"hw.zip": "cut"}
    assert "hw.zip stays packed" in output
    assert output.count("no notebook") == 2


def test_what_matches_no_one_is_listed(course):
    course.roster(CANVAS)
    strays = [f"elm_555_1_{NOTEBOOK}", f"LATE_anon_Qx3Zp_2_{NOTEBOOK}", "notes.txt"]
    output = course.collect({ASH: "work", **dict.fromkeys(strays, "")})
    assert course.submitted() == {"ash1": "work"}
    assert f"{strays[0]}: Canvas user 555 is on no roster" in output
    assert f"{strays[1]}: it is anonymous" in output
    assert "notes.txt: it is not named as Canvas" in output


def test_namesakes_are_told_apart_by_number_or_not_at_all(course):
    twins = {f"Cy Cedar_{n}_assignsubmission_file/a.ipynb": n for n in ("72", "73")}
    course.roster("id,name,email\nx,Cy Cedar,birch2@example.edu\ny,Cy Cedar,cedar3@example.edu")
    assert "the name could be x or y" in course.collect(twins, fails=True)
    course.roster(MOODLE.replace("Bé Birch", "Cy Cedar"))
    course.collect(twins)
    assert course.submitted() == {"x": "72", "y": "73"}


def test_a_namesake_who_joined_after_the_worksheet_is_not_taken_for_the_other(course):
    course.roster(MOODLE)
    newcomer = "Cy Cedar_99_assignsubmission_file/a.ipynb"
    output = course.collect({ASH_IN_MOODLE: "a", BIRCH_IN_MOODLE: "b", newcomer: "c"})
    assert "participant 99 is on no roster" in output
    assert sorted(course.submitted().values()) == ["a", "b"]


def test_another_assignments_participant_numbers_mislead_no_one(course):
    course.roster(MOODLE)
    course.collect(
        {ASH_IN_MOODLE.replace("71", "72"): "ash", BIRCH_IN_MOODLE.replace("72", "9"): "b"}
    )
    assert course.submitted() == {"ash1@example.edu": "ash", "birch2@example.edu": "b"}


@pytest.mark.parametrize(
    ("name", "roster", "student"), [(ASH, CANVAS, "101"), (ASH_IN_MOODLE, MOODLE, "emile-ash")]
)
def test_collecting_before_the_roster_is_imported(course, name, roster, student):
    assert "No roster has been imported" in course.collect({name: "work"})
    assert "2 new" in course.roster(roster)
    assert "1 unchanged" in course.collect({name: "work"})
    assert course.submitted() == {student: "work"}


def test_a_resubmission_keeps_what_it_replaces(course):
    course.roster(CANVAS)
    course.collect({ASH: "first", BIRCH: "same"})
    assert "1 replaced, 1 unchanged" in course.collect({ASH: "second", BIRCH: "same"})
    assert "an old download?" in course.collect({ASH: "first"})
    assert course.submitted() == {"ash1": "first", "birch2": "same"}
    shelf = course.root / "lms/replaced/ash1" / LESSON
    assert [(shelf / n / NOTEBOOK).read_text() for n in "12"] == ["first", "second"]


def test_canvas_lateness_follows_the_newest_download(course):
    course.roster(CANVAS)
    assert "no due date" in course.collect({ASH: "a", BIRCH: "b"})
    assert late(course) == ["birch2"]
    course.set_due_date(DUE)
    course.collect({ASH: "a", BIRCH: "b"})
    assert timestamp(course, "ash1") is None
    assert timestamp(course, "birch2") > DUE
    course.collect({BIRCH.replace("LATE_", ""): "b"})
    assert late(course) == []
    assert timestamp(course, "birch2") is None


@pytest.mark.parametrize("worksheet", [MOODLE, MOODLE_GERMAN], ids=["English", "German"])
def test_moodle_times_come_from_the_worksheet(course, worksheet):
    course.roster(worksheet)
    course.set_due_date(DUE)
    course.collect({ASH_IN_MOODLE: "a", BIRCH_IN_MOODLE: "b"})
    assert timestamp(course, "ash1@example.edu") < DUE < timestamp(course, "birch2@example.edu")
    assert late(course) == ["birch2@example.edu"]


def test_a_resubmission_that_the_worksheet_predates_is_pointed_out(course):
    course.roster(MOODLE)
    course.collect({ASH_IN_MOODLE: "first"})
    assert "worksheet out of date" in course.collect({ASH_IN_MOODLE: "second"})


def test_work_that_moodle_calls_on_time_is_on_time(course):
    course.roster(MOODLE.replace("2 days late", "Extension granted"))
    course.set_due_date(DUE)
    course.collect({BIRCH_IN_MOODLE: "b"})
    assert timestamp(course, "birch2@example.edu") == DUE


def test_a_students_own_timestamp_file_sets_no_time(course):
    course.collect({ASH: "a", "ashémile_101_9003_Timestamp.txt": "2000-01-01"})
    assert "timestamp.txt" not in map(str.lower, files_of(course, "101"))


def test_no_entry_leaves_the_folder(course, tmp_path):
    link = zipfile.ZipInfo("c_103_3_link.ipynb")
    link.external_attr = 0o120777 << 16
    names = [f"../{BIRCH}", f"{tmp_path}/{BIRCH}", f"C:\\{BIRCH}", f"..\\..\\{BIRCH}"]
    output = course.collect({ASH: "a", link: "../../source", **dict.fromkeys(names, "b")})
    assert output.count("its path leads out of the folder") == 4
    assert "it is a link" in output
    assert not list(tmp_path.rglob("*birch*"))
    assert course.submitted() == {"101": "a"}


def test_file_names_that_clash_or_that_windows_refuses(course):
    names = ["a", "A/b", "A/c", "what?.txt", "n" * 300, NOTEBOOK, f"{NOTEBOOK}/x"]
    course.collect({f"Cy_1_assignsubmission_file/{name}": name for name in names})
    found = files_of(course, "cy")
    assert sorted(found.values()) == sorted(names)
    assert found["what_.txt"] == "what?.txt"


def with_field(data, offset, layout, value):
    """The archive, with one field of the last entry in its index changed."""
    changed = bytearray(data)
    struct.pack_into(layout, changed, data.rindex(b"PK\x01\x02") + offset, value)
    return bytes(changed)


TWO = zipped({ASH: "new", BIRCH: "new" * 100})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>Log in</html>", "not a zip archive"),
        (TWO[:-30], "cut short"),
        (zipped({}), "holds no files"),
        (zipped({"ash/work.ipynb": ""}), "nothing named as in a download from Canvas"),
        (zipped({f"a_10{n}_1_{OTHER}.ipynb": "" for n in "12"}), f"belong to {OTHER}"),
        (with_field(TWO, 24, "<I", 2**31), "limit for one file is 200 MB"),
        (with_field(TWO, 24, "<I", 10), "is damaged"),
        (with_field(TWO, 8, "<H", 1), "password"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_changes_nothing(course, data, message):
    course.collect({ASH: "old"})
    assert message in course.collect(data, fails=True)
    assert course.submitted() == {"101": "old"}
    assert set(course.students()) == {"101"}
    assert not list(course.root.glob(f"{staging.PREFIX}*"))


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_ENTRIES", "files"), ("_MAX_INDEX_BYTES", "files"), ("MAX_TOTAL_BYTES", "unpacks to")],
)
def test_an_archive_past_a_limit(course, monkeypatch, limit, message):
    monkeypatch.setattr(archive, limit, 50)
    output = course.collect({f"a_{n}_1_{NOTEBOOK}": "work" for n in range(51)}, fails=True)
    assert message in output
    assert "in parts" in output


def test_students_own_zips_count_towards_the_limit(course, monkeypatch):
    monkeypatch.setattr(archive, "MAX_TOTAL_BYTES", 100_000)
    inner = zipped({NOTEBOOK: " " * 60_000})
    assert "unpacks to" in course.collect({f"a_{n}_1_hw.zip": inner for n in "12"}, fails=True)
    assert course.submitted() == {}
