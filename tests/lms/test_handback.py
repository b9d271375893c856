"""Feedback goes back under names that each LMS's importer accepts."""

import io
import json
import os
import zipfile

import nbformat
import pytest

from hostwait.errors import UserError
from hostwait.lms.export import return_zip
from lms.marks import mark, mark_by_hand
from lms.tiny import CANVAS, HALF_RIGHT, LESSON, MOODLE, OTHER, RIGHT, SECRET, zipped


def canvas_reads(name):
    """Parses a file name as Canvas does: the first two numbers are the user and the upload.

    Returns None for a link.
    """
    parts = name.split("_")
    return None if parts[-1].startswith("link") else tuple(filter(str.isdecimal, parts))[:2]


def moodle_reads(name):
    """Parses a file name as Moodle does, into the participant, the plugin and the name."""
    return tuple(name.split("_", 4)[1:])


def contents(path, reads):
    with zipfile.ZipFile(path) as archive:
        return {reads(name): archive.read(name) for name in archive.namelist()}


def test_canvas_feedback_opens_as_the_kind_of_file_that_was_handed_in(course):
    course.roster(CANVAS)
    uploads = {
        f"ashémile_101_9001_{LESSON}.ipynb": course.notebook({}),
        f"ashémile_101_9005_{LESSON}-1.ipynb": course.notebook(HALF_RIGHT),
        "ashémile_101_9006_util.py": "",
        "birchbé_LATE_102_9002_linked.zip": zipped({"a.ipynb": course.notebook(RIGHT)}),
        "cedarcy_103_9003_a.ipynb": course.notebook(RIGHT),
    }
    course.collect(uploads)
    course.grade()
    course.collect({"cedarcy_103_9010_a.ipynb": course.notebook(HALF_RIGHT)})
    result = course.run("export", "--to", "canvas", "--feedback", "back.zip")
    assert "(the score is withheld): cedar3." in result.stderr
    found = contents("back.zip", canvas_reads)
    assert set(found) == {("101", "9005"), ("102", "9002")}
    notebook = nbformat.reads(found["101", "9005"].decode(), 4)
    nbformat.validate(notebook)
    shown = notebook.cells[1].outputs[0].data["text/html"]
    assert "Feedback for ash1" in shown
    assert "2 / 3" in shown
    assert SECRET not in shown
    assert "<style" not in shown
    inner = contents(io.BytesIO(found["102", "9002"]), str)
    assert b"Feedback for birch2" in inner[f"{LESSON}.html"]


def test_moodle_feedback_waits_for_the_manual_mark_and_then_shows_it(course):
    course.roster(MOODLE.replace("ash1@", "ash_72_1@"))
    notebook = course.notebook({**RIGHT, "essay": "Since."}, OTHER)
    course.collect({"Émile Ash_71_assignsubmission_file/a.ipynb": notebook}, OTHER)
    course.grade()
    course.run("export", "--to", "moodle", "--feedback", "back.zip")
    assert contents("back.zip", moodle_reads) == {}
    mark_by_hand(course, "ash_72_1@example.edu", OTHER, "essay", 1.5)
    course.run("export", "--to", "moodle", "--feedback", "back.zip")
    [(key, page)] = contents("back.zip", moodle_reads).items()
    assert key == ("71", "assignsubmission", "file", f"{OTHER}.html")
    assert b"4.5 / 5" in page


@pytest.fixture
def paper(tmp_path):
    (path := tmp_path / "midterm.ipynb").write_text("paper")
    return path


def test_moodle_carries_files_before_anything_is_handed_in(course, paper, tmp_path):
    files, path = {"cedar3@example.edu": paper, "visitor": paper}, tmp_path / "papers.zip"
    with pytest.raises(UserError, match="hostwait roster"):
        return_zip.pack(course.course, "midterm", "moodle", files, path)
    course.roster(MOODLE, "Grades-GPU101-Midterm-9.csv")
    course.roster(MOODLE.replace("Participant 7", "Participant 8"), "Grades-GPU101-Essay-10.csv")
    assert return_zip.pack(course.course, "midterm", "moodle", files, path).unreachable == [
        "visitor"
    ]
    assert contents(path, moodle_reads) == {
        ("73", "assignsubmission", "file", paper.name): b"paper"
    }


def test_canvas_carries_files_only_in_reply_to_an_upload(course, paper, tmp_path):
    course.roster(CANVAS)
    course.collect({"birchbé_102_text.html": ""})
    folder = course.course.submitted("ash1", LESSON)
    folder.mkdir(parents=True)
    stored = {"version": 1, "lms": "canvas", "files": ["x/ash_101_9_a.ipynb"], "late": False}
    (folder / ".hostwait-lms.json").write_text(json.dumps(stored))
    files, path = dict.fromkeys(["ash1", "birch2", "cedar3"], paper), tmp_path / "papers.zip"
    packed = return_zip.pack(course.course, LESSON, "canvas", files, path)
    assert packed.unreachable == ["birch2", "cedar3"]
    assert contents(path, str) == {"ash_101_9_a.ipynb": b"paper"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--feedback", "a.zip"], "goes with --to"),
        (["--to", "canvas", "--feedback", "a.zip"], "for one lesson"),
        (["1", "--to", "canvas", "--feedback", "../download.zip"], "not a zip that hostwait made"),
        (["1", "--to", "canvas", "--feedback", "gradebook.db"], "not a zip that hostwait made"),
        (["1", "--to", "canvas", "--feedback", "no/where.zip"], "where.zip: No such file"),
    ],
)
def test_a_bad_request_writes_nothing(course, arguments, said):
    course.roster(CANVAS)
    for lesson in (LESSON, OTHER):
        course.collect({"ashémile_101_9001_a.ipynb": "{}"}, lesson)
    download = (course.root.parent / "download.zip").read_bytes()
    result = course.run("export", *arguments, fails=True)
    assert said in result.stderr
    assert result.stdout == ""
    assert (course.root.parent / "download.zip").read_bytes() == download


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("back.zip", ["export", "--to", "canvas", "--feedback", "back.zip"]),
        ("report.html", ["report"]),
        (f"{LESSON}-gradescope.zip", ["gradescope", LESSON]),
    ],
)
def test_a_full_disk_leaves_the_earlier_file(course, name, command):
    course.roster(CANVAS)
    course.collect({"ashémile_101_9001_a.ipynb": course.notebook(RIGHT)})
    mark(course, "ash1", 3)
    course.run(*command)
    earlier = (course.root / name).read_bytes()
    (course.root / f".{name}.new").symlink_to("/dev/full")
    assert f"{name}: No space left on device" in course.run(*command, fails=True).stderr
    assert (course.root / name).read_bytes() == earlier
    assert not list(course.root.glob(".*.new"))
