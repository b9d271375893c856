"""Work in a notebook of an earlier release is graded against today's lesson, with no review."""

import subprocess

import pytest

from hostwait import lessons
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.other_releases import fingerprint
from hostwait.notebooks.reading import read_cells
from hostwait.notebooks.repair import rebuild
from lessons.cells import NAMES

LAST_RELEASE = "bab81b3"
UNSEEN = "before it was added"


def released_then(lesson, folder):
    command = ["git", "show", f"{LAST_RELEASE}:release/{lesson}/{lesson}.ipynb"]
    done = subprocess.run(command, cwd=lessons.DATA, capture_output=True, check=False)
    if done.returncode:
        pytest.skip(f"this checkout's history lacks {lesson} of {LAST_RELEASE}")
    (folder / "old.ipynb").write_bytes(done.stdout)
    return folder / "old.ipynb"


@pytest.mark.parametrize("lesson", NAMES)
def test_no_change_since_the_last_release_is_a_reason_for_review(lesson, tmp_path):
    cells = read_cells(released_then(lesson, tmp_path))
    rebuilt = rebuild(Lesson.read(lessons.notebook_path(lessons.RELEASE, lesson)), cells)
    # Work that lacks a new exercise is rightly held for review.
    causes = " ".join(each.cause for each in rebuilt.review_reasons if UNSEEN not in each.cause)
    to_list = {c.id: fingerprint(c.source, c.is_code) for c in cells if f" {c.id} " in causes}
    assert not causes, f"If the task is the same, list these under hostwait.replaces: {to_list}"
    assert [doubt for doubt in rebuilt.doubts if UNSEEN not in doubt] == []


def test_a_change_that_is_not_listed_is_a_reason_for_review(tmp_path):
    cells = read_cells(released_then("18_compile", tmp_path))
    lesson = Lesson.read(lessons.notebook_path(lessons.RELEASE, "18_compile"))
    for cell in lesson.cells:
        cell.node["metadata"].pop("hostwait", None)
    assert {"soften"} in [each.exercises for each in rebuild(lesson, cells).review_reasons]
