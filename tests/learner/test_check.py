"""Tests `hostwait check`, which reports a learner's progress."""

import copy
import json
import os
import subprocess
import sys

import nbformat
import pytest
from nbgrader.utils import compute_checksum

from hostwait import errors, lessons
from hostwait.learner import cache, progress_table
from hostwait.runner.grader.run import Runner
from learner.work import LESSON, RIGHT, WRONG, edit, hostwait, model_answers, progress, snapshot
from lessons.cells import NAMES, exercises

CAPSTONE = "12_capstone"


def states(lesson):
    return {task["name"]: task["state"] for task in lesson["exercises"] + lesson["written_answers"]}


def vary(notebook):
    """Changes the lesson as an instructor might: one exercise, which is now allowed one wait."""
    varied = nbformat.read(notebook, 4)
    varied.cells = [c for c in varied.cells if c.id in ("setup", "total_loss", "total_loss_waits")]
    test = varied.cells[-1]
    test.source = test.source.replace("at_most=0", "at_most=1")
    test.metadata.nbgrader.checksum = compute_checksum(test)
    nbformat.write(varied, notebook)


def paste(notebook, answer):
    """A copy of the answer cell from another notebook, which brings its metadata along."""
    pasted = nbformat.read(notebook, 4)
    at = next(at for at, cell in enumerate(pasted.cells) if cell.id == "total_loss")
    pasted.cells.insert(at + 1, copy.deepcopy(pasted.cells[at]))
    pasted.cells[at + 1].update(id="pasted", source=answer)
    nbformat.write(pasted, notebook)


def test_a_new_course_lists_every_exercise_and_starts_at_the_first(course):
    result = hostwait("check")
    assert result.exit_code == 1
    assert all(f"[ ] {name}" in result.output for lesson in NAMES for name in exercises(lesson))
    assert f"Next: {next(iter(exercises(NAMES[0])))} in" in result.output
    assert "restore" not in result.output


@pytest.mark.trial
def test_a_course_is_done_only_with_every_lesson_and_written_answer(course, monkeypatch):
    for lesson in NAMES:
        edit(lessons.notebook_path(course, lesson), **model_answers(lesson))
    edit(lessons.notebook_path(course, CAPSTONE), advice="YOUR ANSWER HERE")
    before = snapshot(course)
    result = hostwait("check")
    assert result.exit_code == 1
    assert "All done" not in result.output
    assert "Next: the written answer advice" in result.output, result.output
    assert snapshot(course) == before

    ran, run = [], Runner.run_rebuilt
    monkeypatch.setattr(Runner, "run_rebuilt", lambda *a: ran.append(a[1].name) or run(*a))
    one = hostwait("check", 8)
    assert one.exit_code == 0
    assert "All done" not in one.output
    assert "For the rest of the course" in one.output

    edit(lessons.notebook_path(course, CAPSTONE), advice="Expect four per cent at most.")
    result = hostwait("check", course)
    assert (result.exit_code, ran) == (0, [CAPSTONE])
    assert "All done" in result.output
    assert "[w] advice" in result.output
    report = progress()
    assert (report["done"], report["next"], report["passed"]) == (True, None, report["exercises"])
    assert "All done" in progress_table.html(report)
    assert "hostwait drill " in progress_table.html(report)

    command = [sys.executable, "-X", "importtime", "-m", "hostwait", "check"]
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "nbgrader", "hostwait.runner.grader.run"}


def test_a_failure_comes_first_with_its_diagnosis_even_if_its_test_was_deleted(notebook):
    answer = WRONG + "  # → <Łukasz>"
    edit(notebook, total_loss=answer, objective=model_answers(LESSON)["objective"])
    edit(notebook, total_loss_waits="")
    result = hostwait("check")
    assert result.exit_code == 1
    assert "[!] total_loss  [x] objective  [ ] epoch_mean" in result.output
    assert "Next: fix total_loss" in result.output
    assert "line 2   return losses[0].new_full" in result.output
    assert "missing or changed: total_loss_waits." in result.output
    assert f"`hostwait restore {LESSON}`" in result.output

    report = progress()
    assert report["next"]["path"] == f"{LESSON}/{LESSON}.ipynb"
    assert (report["passed"], report["next"]["task"]["name"]) == (1, "total_loss")
    assert "→ &lt;Łukasz&gt;" in progress_table.html(report)

    # As on a pipe in Windows.
    command = [sys.executable, "-m", "hostwait", "check"]
    piped = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert piped.stderr == b""
    assert rb"\u2192 <\u0141ukasz>" in piped.stdout


def test_an_answer_pasted_back_from_another_copy_is_no_damage(notebook):
    paste(notebook, RIGHT)
    (lesson,) = progress(8)["lessons"]
    assert states(lesson)["total_loss"] == "passed"
    assert (lesson["notes"], lesson["restore"]) == ([], None)


def test_an_instructors_variation_is_held_to_its_own_tests(notebook):
    vary(notebook)
    paste(notebook, WRONG)
    result = hostwait("check", notebook)
    assert result.exit_code == 0, result.output
    assert "1 of 1" in result.output


def test_the_cache_key_changes_with_what_a_result_depends_on(notebook, tmp_path, monkeypatch):
    keys = [cache.key(notebook, LESSON)]
    assert cache.key(notebook, LESSON) == keys[0]
    libraries = tmp_path / "site-packages"
    libraries.mkdir()
    monkeypatch.syspath_prepend(libraries)
    for change in (
        lambda: edit(notebook, total_loss=RIGHT),
        lambda: notebook.with_name("helpers.py").write_text("a = 1"),
        lambda: notebook.with_name("helpers.py").write_text("a = 2"),
        (libraries / "torch-9.0.dist-info").mkdir,
        lambda: monkeypatch.setattr(lessons, "RELEASE", lessons.SOURCE),
    ):
        change()
        cache._installation.cache_clear()
        keys.append(cache.key(notebook, LESSON))
    cache._installation.cache_clear()
    assert len(set(keys)) == len(keys)


def test_a_broken_or_unwritable_cache_only_costs_time(notebook, tmp_path, monkeypatch):
    monkeypatch.setenv("HOSTWAIT_CACHE", str(tmp_path / "cache"))
    right = progress(8)
    (file,) = (tmp_path / "cache").rglob("*.json")
    for junk in ("{", json.dumps(json.loads(file.read_text()) | {"progress": {"tasks": 3}})):
        file.write_text(junk)
        assert progress(8) == right
    monkeypatch.setenv("HOSTWAIT_CACHE", str(file))
    assert progress(8) == right


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"cells": [{"cell_type"', "cut short"),
        ("", "is empty"),
        (json.dumps({"cells": [7, {"source": None}]}), "none of this lesson's exercises"),
    ],
)
def test_an_unusable_notebook_is_named_with_its_remedy(notebook, content, cause):
    notebook.write_text(content)
    result = hostwait("check", 8)
    assert result.exit_code == 1
    assert cause in " ".join(result.output.split())
    assert f"`hostwait restore {LESSON}`" in result.output


@pytest.mark.parametrize(
    ("target", "says"), [("totalloss", LESSON), ("no/such/place", "hostwait learn")]
)
def test_a_wrong_target_says_what_to_name(course, target, says):
    result = hostwait("check", target)
    assert result.exit_code == 1
    assert says in result.output


@pytest.mark.parametrize(
    ("system", "word", "quoted"),
    [
        ("linux", "my course", "'my course'"),
        ("win32", r"C:\Users\Ann\course", r"C:\Users\Ann\course"),
        ("win32", r"C:\Ann's work (2)", '"C:\\Ann\'s work (2)"'),
        ("win32", "D:\\R&D\\", '"D:\\R&D\\\\"'),
    ],
)
def test_a_suggested_command_is_quoted_for_the_systems_shell(system, word, quoted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        suggested = errors.command("hostwait", "restore", 8, word)
    assert suggested == f"hostwait restore 8 {quoted}"
