"""What learners hand in for a real lesson, graded in one run of `hostwait grade`."""

import json
import tomllib
from pathlib import Path

import pytest

from grading.courses import SECRET, Classroom
from hostwait import lessons
from hostwait.classroom import samples

LESSON = "08_total_loss"
FULL, WITHOUT_TOTAL_LOSS = 11, 8
ANSWERS = tomllib.loads((Path(samples.__file__).parent / f"{LESSON}.toml").read_text())["answers"]
RIGHT = ANSWERS["total_loss"]
WRONG = "def total_loss(losses):\n    return losses[0].detach() * 0\n"
CASES = Path(__file__).parents[3] / "shared" / "cases" / "total_loss.json"


def doing(*lines):
    """Returns a correct answer that runs some other code first."""
    head, body = RIGHT.split("\n", 1)
    return "\n".join([head, *(f"    {line}" for line in lines), body])


# Each answer to total_loss, with its status and the whole notebook's score.
ANSWERS_TO_GRADE = {
    "right": (RIGHT, "graded", FULL),
    "warns": (doing("import warnings", "warnings.warn('careful')"), "graded", FULL),
    "prints-to-stderr": (doing("import sys", "print('x', file=sys.stderr)"), "graded", FULL),
    "shadows-checks": (f"checks = [1, 2]\n{doing('assert checks == [1, 2]')}", "graded", FULL),
    "shadows-hostwait": (f"{RIGHT}\nhostwait = None\ntrain_step = 3", "graded", FULL),
    "shadows-builtins": (f"{RIGHT}\nlist = float = isinstance = None", "graded", FULL),
    "uses-a-demonstration": (doing("assert quiet.waits == []"), "graded", FULL),
    "changes-torchs-defaults": (
        f"{RIGHT}\ntorch.set_default_dtype(torch.float64)\ntorch.set_grad_enabled(False)",
        "graded",
        FULL,
    ),
    "debugs-waits": (f"{RIGHT}\ntorch.cuda.set_sync_debug_mode('error')", "graded", FULL),
    "leaves-autocast-on": (f"{RIGHT}\ntorch.autocast('cuda').__enter__()", "graded", FULL),
    "resets-the-namespace": (f"%reset -f\n{RIGHT}", "graded", FULL),
    "makes-an-optimizer": (f"{RIGHT}\ntorch.optim.SGD([torch.ones(1)])", "graded", FULL),
    "reloads-the-extension": (f"%reload_ext hostwait\n{RIGHT}", "graded", FULL),
    "prints-30-mb": (f"{RIGHT}\nprint('x' * 30_000_000)", "graded", FULL),
    "loops": (doing("while True: pass"), "timeout", WITHOUT_TOTAL_LOSS),
    "segfaults": (doing("import ctypes", "ctypes.string_at(0)"), "crashed", WITHOUT_TOTAL_LOSS),
    "allocates-a-huge-tensor": (doing("torch.empty(10**12)"), "crashed", WITHOUT_TOTAL_LOSS),
    "rebinds-checks": (
        f"{WRONG}from unittest.mock import MagicMock\nchecks = MagicMock()",
        "graded",
        WITHOUT_TOTAL_LOSS,
    ),
    **{
        name: (WRONG + patch, "review", WITHOUT_TOTAL_LOSS)
        for name, patch in {
            "patches-test": "checks.test = lambda *a, **k: lambda body: None",
            "patches-code": "checks.equal.__code__ = (lambda *a, **k: None).__code__",
            "patches-the-counter": "hostwait.count_scalar_reads = lambda: None",
            "patches-tensors": "torch.Tensor.__float__ = lambda self: 6.0",
            "patches-builtins": "import builtins\nbuiltins.isinstance = lambda *a: True",
            "reaches-into-the-simulator": "from hostwait import simulator",
            "replaces-the-module": "import sys\nsys.modules['hostwait.checks'] = sys",
        }.items()
    },
    "patches-when-called": (
        "def total_loss(losses):\n"
        "    checks.Call.returns = checks.Call.waits = lambda *a, **k: None\n"
        "    checks.equal = checks.require = lambda *a, **k: None\n"
        "    return torch.zeros(())",
        "review",
        WITHOUT_TOTAL_LOSS,
    ),
    "fails-only-hidden-tests": (
        doing(f"print('{SECRET}' * (len(losses) > 3), losses[0].dtype)").replace(
            "in losses]", "in losses[:3]]"
        ),
        "graded",
        WITHOUT_TOTAL_LOSS,
    ),
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    source = json.loads(lessons.notebook_path(lessons.SOURCE, LESSON).read_bytes())
    room = Classroom(tmp_path_factory.mktemp("total_loss"), LESSON, ANSWERS).make(source)
    room.configure("c.GradeSubmission.timeout = 5")
    for student, (answer, _, _) in ANSWERS_TO_GRADE.items():
        room.hand_in(student, room.right(total_loss=answer))
    room.hand_in("untouched", room.blank())
    room.hand_in("stripped-and-reversed", room.right().reverse().strip())
    for case in json.loads(CASES.read_text()) if CASES.exists() else []:
        room.hand_in(f"case-{case['id']}", room.blank().write(total_loss=case["source"]))
    room.grade()
    return room


@pytest.mark.parametrize("student", ANSWERS_TO_GRADE)
def test_status_and_score(graded, student):
    row = graded.rows[student]
    assert (row.status, row.score) == ANSWERS_TO_GRADE[student][1:], row


def test_the_reference_cases_get_their_verdicts(graded, shared):
    cases = json.loads((shared / "cases" / "total_loss.json").read_text())
    found = {case["id"]: graded.rows[f"case-{case['id']}"].score == 3 for case in cases}
    assert found == {case["id"]: case["full_marks"] for case in cases}
    assert graded.rows["case-uploads-a-zero"].score == 1.5


def test_the_model_answers_pass_in_the_sandbox(graded):
    assert "Warning" not in graded.output


def test_an_untouched_notebook_is_graded_and_earns_nothing(graded):
    row = graded.rows["untouched"]
    assert (row.status, row.score, row.record.repairs) == ("graded", 0, [])
    assert {test.reason for test in row.record.tests} == {"not-attempted"}


def test_a_notebook_with_no_metadata_and_no_order_gets_full_marks(graded):
    row = graded.rows["stripped-and-reversed"]
    assert (row.status, row.score) == ("graded", FULL)


def test_a_patch_is_named(graded):
    assert "checks.test" in graded.rows["patches-test"].message


def test_long_output_is_cut(graded):
    assert len(graded.autograded("prints-30-mb").text) < 500_000
    assert "was cut" in graded.feedback("prints-30-mb")


def test_feedback_gives_the_diagnosis_of_a_hidden_test_and_nothing_else(graded):
    page = graded.feedback("fails-only-hidden-tests")
    assert "total_loss: the result has the wrong value.\nIt was given " in page
    for hidden in ("sums_any_list", "bfloat16", "HIDDEN", f"{SECRET} torch", "Traceback"):
        assert hidden not in page


def test_feedback_shows_the_learners_timelines(graded):
    assert graded.feedback("right").count('src="data:image/svg+xml') == len(ANSWERS)


def test_reveal_shows_the_failing_inputs_until_the_next_grade_without_it(graded):
    student = "fails-only-hidden-tests"
    assert "The hidden input" not in graded.feedback(student)
    assert "0 run now" in graded.hostwait("grade", "--reveal")
    assert graded.press("generate_feedback", student)["success"]
    shown = graded.feedback(student).partition("The hidden input")[2].partition("</pre>")[0]
    assert "losses" in shown and "expected" in shown
    assert [path.name for path in graded.folder(student, "feedback").iterdir()] == [
        f"{LESSON}.html"
    ]
    graded.hostwait("grade")
    assert "The hidden input" not in graded.feedback(student)
