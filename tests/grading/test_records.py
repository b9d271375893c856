"""Students' records stay out of git, and a command that is killed leaves no copy of them."""

import subprocess
import sys
import time

import pytest

from grading.courses import TINY
from hostwait import lessons
from hostwait.classroom import staging

pytestmark = pytest.mark.usefixtures("one_runner")


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).splitlines()


@pytest.mark.parametrize("place", [".", "term 2/course"])
def test_git_add_takes_no_record_of_a_student(tiny_template, tmp_path, place):
    room = tiny_template.copy_to(tmp_path / "repository" / place)
    (room.root / ".gitignore").write_text(
        "notes.txt"
    )  # The instructor's own file, with no final newline.
    (room.root / "notes.txt").write_text("")
    (room.root / "out").mkdir()
    git(tmp_path / "repository", "init", "-q")
    room.enrol_from_canvas("ann")
    (room.root / "out/list [1].txt").write_text("id\nbo")
    room.hostwait("roster", "out/list [1].txt")
    room.collect("ann", room.right())
    room.collect("ann", room.right().add("end", "1"))
    room.grade()
    room.hostwait("export", "--to", "canvas", "--feedback", "out/pages.zip")
    (room.root / "upload.csv").write_text(room.stdout)
    room.hostwait("report")
    room.hostwait("report", "--output", "out/class.html")
    room.hostwait("gradescope", TINY)
    git(room.root, "add", "-A")
    notebooks = [f"{step}/{TINY}/{TINY}.ipynb" for step in ("release", "source")]
    assert git(room.root, "ls-files") == [".gitignore", "nbgrader_config.py", *notebooks]


def test_the_gitignore_is_written_once_and_follows_the_courses_own_folders(tiny):
    tiny.configure("c.CourseDirectory.submitted_directory = 'handed-in'")
    tiny.grade()
    text = (tiny.root / ".gitignore").read_text()
    tiny.grade()
    assert (tiny.root / ".gitignore").read_text() == text and "/handed-in/*\n" in text


def test_the_clone_ignores_what_the_manuals_examples_make():
    names = [
        "my-class/a",
        "grades.csv",
        "upload.csv",
        "gradebook.csv",
        "feedback.zip",
        "report.html",
    ]
    if not (lessons.DATA / ".git").exists():
        pytest.skip("not a clone")
    assert git(lessons.DATA, "check-ignore", *names) == names


STOPS_AFTER_UNPACKING = """
import sys
from hostwait.cli import main
from hostwait.lms.collect import collector
collector._install = lambda *arguments: print(flush=True) or sys.stdin.read()
main()"""


def test_a_killed_collect_leaves_no_copy_of_the_work(tiny):
    tiny.enrol_from_canvas("ann")
    tiny.collect("ann", tiny.right())
    command = [sys.executable, "-c", STOPS_AFTER_UNPACKING, "collect", TINY, "download.zip"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tiny.root, **pipes) as collecting:
        collecting.stdout.readline()
        [copy] = tiny.root.glob(f"{staging.PREFIX}*/ann/*.ipynb")
        collecting.kill()
    deadline = time.monotonic() + 30
    while copy.parents[1].exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_what_a_power_cut_left_is_removed_by_the_next_command(tiny):
    left = [tiny.root / ".collect-x", tiny.root / "autograded" / f"{staging.PREFIX}-x"]
    for folder in left:
        (folder / "ann").mkdir(parents=True)
    tiny.grade()
    assert not any(folder.exists() for folder in left)
