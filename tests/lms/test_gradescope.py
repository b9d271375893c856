"""Tests the Gradescope autograder bundle."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import jsonschema
import nbformat
import pytest

from hostwait import lessons
from hostwait.classroom.grading import results
from hostwait.lms.gradescope import run
from hostwait.runner import sandbox
from lms.tiny import HALF_RIGHT, LESSON, OTHER, RIGHT, SECRET

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Gradescope runs Linux")

UNCONFINED = bool(sandbox.unavailable())

# A schema written from the prose of "Output format" in gradescope/autograder_samples,
# docs/specs.md.
FORMAT = {"enum": ["text", "html", "simple_format", "md", "ansi"]}
VISIBILITY = {"enum": ["hidden", "after_due_date", "after_published", "visible"]}
SHARED = {
    "score": {"type": "number"},
    "output": {"type": "string"},
    "output_format": FORMAT,
    "visibility": VISIBILITY,
    "extra_data": {"type": "object"},
}
TEST = {
    "additionalProperties": False,
    "properties": {
        **SHARED,
        "max_score": {"type": "number"},
        "status": {"enum": ["passed", "failed"]},
        "name": {"type": "string"},
        "name_format": FORMAT,
        "number": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
}
SPECIFICATION = {
    "additionalProperties": False,
    "properties": {
        **SHARED,
        "execution_time": {"type": "number"},
        "test_output_format": FORMAT,
        "test_name_format": FORMAT,
        "stdout_visibility": VISIBILITY,
        "tests": {"type": "array", "items": TEST},
        "leaderboard": {"type": "array"},
    },
    "anyOf": [
        {"required": ["score"]},
        {"required": ["tests"], "properties": {"tests": {"items": {"required": ["score"]}}}},
    ],
}


def autograder(course, files, lesson=LESSON, options=()):
    """Gradescope's folder, as it is when a submission arrives."""
    root = course.root.parent / "autograder"
    course.run("gradescope", lesson, *options, *["--no-sandbox"] * UNCONFINED)
    with zipfile.ZipFile(course.root / f"{lesson}-gradescope.zip") as bundle:
        for member in bundle.infolist():
            os.chmod(bundle.extract(member, root / "source"), member.external_attr >> 16)
    shutil.copy(root / "source/run_autograder", root)
    if lesson == LESSON:  # As after setup.sh. The other lesson is tested with no gradebook.
        shutil.copy(course.root / "gradebook.db", root / "source/course")
    (root / "results").mkdir()
    (root / "submission").mkdir()
    for name, text in files.items():
        (root / "submission" / name).write_text(text)
    return root


def run_autograder(root):
    """Runs the autograder with this environment, not activated, instead of setup.sh's."""
    (root / "venv").symlink_to(sys.prefix)
    subprocess.run([root / "run_autograder"], cwd=root, env={"PATH": os.defpath}, check=True)
    return results_in(root)


def results_in(root):
    found = json.loads((root / "results/results.json").read_text())
    jsonschema.validate(found, SPECIFICATION)
    return found


@pytest.mark.trial
def test_run_autograder_gives_the_scores_and_diagnoses_of_hostwait_grade(course):
    lesson = "08_total_loss"
    shutil.copytree(lessons.SOURCE / lesson, course.root / "source" / lesson)
    course.run("release", lesson)
    notebook = nbformat.read(lessons.notebook_path(lessons.SOURCE, lesson), 4)
    [answer] = (cell for cell in notebook.cells if cell.id == "total_loss")
    answer.source = (
        "def total_loss(losses):\n    return torch.tensor(sum(x.item() for x in losses))"
    )
    work = nbformat.writes(notebook)
    found = run_autograder(autograder(course, {"my copy (1).ipynb": work}, lesson))

    course.collect({f"a_1_1_{lesson}.ipynb": work}, lesson)
    course.grade()
    [row] = results.rows(course.course, lesson)
    assert 0 < found["score"] == row.score < row.max_score
    scored = [test for test in found["tests"] if "score" in test]
    assert [(t["name"], t["score"], t["max_score"], t["output"]) for t in scored] == [
        (test.grade_id, test.earned, test.points, test.diagnosis) for test in row.record.tests
    ]
    assert "my copy (1).ipynb was graded" in found["output"]


@pytest.mark.skipif(UNCONFINED, reason="no sandbox on this machine")
def test_a_submission_cannot_read_the_bundle_or_write_the_results(course):
    root = course.root.parent / "autograder"
    source = root / f"source/course/source/{LESSON}/{LESSON}.ipynb"
    answers = {
        "double": f"def double(x):\n    open({str(source)!r})\n    return 2 * x",
        "negate": f"def negate(x):\n    open({str(root / 'results/x')!r}, 'w')\n    return -x",
    }
    found = run_autograder(autograder(course, {"a.ipynb": course.notebook(answers)}))
    assert source.is_file()
    assert f"PermissionError for {source}" in found["output"]
    assert not (root / "results/x").exists()
    assert found["extra_data"]["sandbox"] is True


@pytest.mark.skipif(UNCONFINED, reason="no sandbox on this machine")
def test_without_a_sandbox_it_refuses(course, monkeypatch):
    monkeypatch.setattr(sandbox, "unavailable", lambda: "no Landlock here")
    root = autograder(course, {"a.ipynb": course.notebook(RIGHT)})
    with pytest.raises(SystemExit, match=r"no Landlock here.*--no-sandbox"):
        run.main(root)
    assert not (root / "results/results.json").exists()


def test_with_no_sandbox_asked_for_it_grades_and_tells_only_the_staff(course, monkeypatch, capsys):
    monkeypatch.setattr(sandbox, "unavailable", lambda: "no Landlock here")
    files = {"a.ipynb": course.notebook(HALF_RIGHT), "timestamp.txt": "x"}
    root = autograder(course, files, options=["--no-sandbox"])
    run.main(root)
    found = results_in(root)
    assert "WITHOUT hostwait's sandbox: no Landlock here" in capsys.readouterr().out
    assert [test["status"] for test in found["tests"]] == ["passed", "failed", "passed"]
    assert found["extra_data"]["sandbox"] is False
    assert "sandbox" not in found["output"]
    assert SECRET not in json.dumps(found)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "Nothing was handed in"),
        ({"a.ipynb": '{"ce'}, "cut short"),
        ({"a.py": ""}, "no notebook"),
    ],
)
def test_work_that_cannot_be_graded_is_told_why(course, files, said):
    run.main(root := autograder(course, files))
    found = results_in(root)
    assert (found.get("score"), found["tests"]) == (None, [])
    assert said in found["output"]


def test_work_under_review_gets_no_score(course, capsys):
    files = {"a.ipynb": course.notebook(RIGHT), "b.ipynb": course.notebook(HALF_RIGHT)}
    run.main(root := autograder(course, files))
    found = results_in(root)
    assert (found.get("score"), found["tests"]) == (None, [])
    assert "was handed in too" in found["output"]
    assert "The tests alone would give 3" in capsys.readouterr().out


def test_the_visible_part_of_a_test_is_shown_before_the_due_date(course):
    source = lessons.notebook_path(course.root / "source", LESSON)
    hidden = "### BEGIN HIDDEN TESTS"
    source.write_text(source.read_text().replace(hidden, f"assert double(2) == 4\\n{hidden}"))
    course.run("release", LESSON)
    run.main(root := autograder(course, {"a.ipynb": course.notebook(HALF_RIGHT)}))
    found = {test["name"]: test for test in results_in(root)["tests"]}
    part, whole = found["double_large (visible part)"], found["double_large"]
    assert (part["status"], part["visibility"], part.get("score")) == ("passed", "visible", None)
    assert (whole["status"], whole["visibility"]) == ("failed", "after_due_date")


def test_the_bundle_holds_this_lesson_as_the_instructor_has_it(course):
    source = lessons.notebook_path(course.root / "source", LESSON)
    source.write_text(source.read_text().replace("double(2) == 4", "double(3) == 6"))
    course.run("release", LESSON)
    with (course.root / "nbgrader_config.py").open("a") as config:
        config.write('c.Exchange.root = "/private"\nc.GradeSubmission.timeout = 45\n')
    run.main(root := autograder(course, {"a.ipynb": course.notebook(HALF_RIGHT)}))
    assert results_in(root)["score"] == 1
    assert [path.name for path in (root / "source").rglob("*.ipynb")] == [source.name]
    config = (root / "source/course/nbgrader_config.py").read_text()
    assert "c.GradeSubmission.timeout = 45" in config
    assert "/private" not in config
    torch = metadata.version("torch").split("+")[0].split(".post")[0]
    assert f"torch=={torch}\n" in (root / "source/requirements.txt").read_text()
    subprocess.run(["bash", "-n", root / "source/setup.sh"], check=True)


@pytest.mark.parametrize(
    ("options", "when", "said"),
    [
        ([], "after_due_date", "2 of 2 visible tests passed"),
        (["--hidden-results", "after_published"], "after_published", "when grades are published"),
        (["--hidden-results", "visible"], "visible", "2 of 3 tests passed"),
    ],
)
def test_hidden_results_wait_for_the_due_date(course, options, when, said):
    run.main(root := autograder(course, {"a.ipynb": course.notebook(HALF_RIGHT)}, options=options))
    found = results_in(root)
    assert [test["visibility"] for test in found["tests"]] == ["visible", when, "visible"]
    assert said in found["output"]
    assert found["tests"][1]["output"] not in found["output"]


def test_written_answers_are_left_to_gradescope(course):
    output = course.run("gradescope", OTHER).output
    assert "Autograder Points to 3." in output
    assert "manual grading for the other 2 points" in output
