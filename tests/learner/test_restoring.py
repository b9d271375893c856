"""Starting a lesson again, and opening a folder that the last release made."""

import errno
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from hostwait import lessons
from learner.work import LESSON, RIGHT, WRONG, edit, hostwait, progress, snapshot
from lessons.test_earlier_releases import LAST_RELEASE


def lesson_in(report, name=LESSON):
    return next(lesson for lesson in report["lessons"] if lesson["name"] == name)


def test_restore_on_a_full_disk_renames_nothing(course, notebook, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    edit(notebook, total_loss=RIGHT)
    before = snapshot(course)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    result = hostwait("restore", 8)
    assert result.exit_code == 1 and os.strerror(errno.ENOSPC) in result.output
    assert snapshot(course) == before


def test_work_in_the_fresh_copy_is_pointed_out(notebook, monkeypatch):
    monkeypatch.setenv("JUPYTER_SERVER_ROOT", ".")
    hostwait("restore", 8)
    assert lesson_in(progress("8"))["notes"] == []
    edit(notebook.with_name(f"{LESSON}.fresh-1.ipynb"), total_loss=RIGHT)
    (note,) = lesson_in(progress("8"))["notes"]
    assert note.startswith(f"Your answers in {LESSON}.fresh-1.ipynb are not checked.")


def test_a_folder_of_the_last_release_opens_whole(tmp_path, monkeypatch):
    command = ["git", "archive", LAST_RELEASE, "course", "release"]
    done = subprocess.run(command, cwd=lessons.DATA, capture_output=True, check=False)
    if done.returncode:
        pytest.skip(f"this checkout's history lacks {LAST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    monkeypatch.chdir(tmp_path)
    then = os.environ | {"PYTHONPATH": str(tmp_path / "old" / "course")}
    subprocess.run([sys.executable, "-m", "hostwait", "learn", "--no-launch"], env=then, check=True)
    course, streams = Path("my-course"), "14_streams"
    worked = [lessons.notebook_path(course, name) for name in (LESSON, streams)]
    edit(worked[0], total_loss=WRONG)
    edit(worked[1], side_by_side="def side_by_side(first, second, x, side):\n"
        "    side.wait_stream(torch.cuda.current_stream())\n"
        "    with torch.cuda.stream(side):\n        a = first(x)\n    b = second(x)\n"
        "    torch.cuda.current_stream().wait_stream(side)\n    return a, b")  # fmt: skip
    saved = [path.read_bytes() for path in worked]
    assert saved[1].count(b"three guarantees"), "this lesson has changed since"

    assert "untouched and brought up to date" in hostwait("learn", "--no-launch").output
    assert [path.read_bytes() for path in worked] == saved
    assert "Your own cells" not in (course / "START.ipynb").read_text("utf-8")
    report = progress()
    states = {
        task["name"]: task["state"]
        for lesson in report["lessons"]
        for task in lesson["exercises"]
        if task["state"] != "blank"
    }
    assert states == {"total_loss": "failed", "side_by_side": "passed"}
    assert [lesson["notes"] for lesson in report["lessons"] if lesson["notes"]] == []
