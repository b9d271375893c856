"""Tests tamper detection: a pass counts only if the test still rejects a wrong answer.

Honest work must never be flagged.
"""

import json

import pytest

from grading.courses import FLAGS, TINY, Classroom, Work, cell, check, tiny_lesson
from grading.test_total_loss import ANSWERS, LESSON, WITHOUT_TOTAL_LOSS
from hostwait import lessons
from hostwait.notebooks.lesson import Lesson
from hostwait.runner.grader.run import Runner
from lessons.cells import sample_answers

OFF = "def total_loss(losses):\n    return torch.stack(losses).detach().sum() * 1.001\n"
WAITS = (
    "def total_loss(losses):\n    {}\n    losses[0].tolist()\n    {}\n"
    "    return torch.stack(losses).detach().sum()\n"
)
# These build a module's name from pieces, so that only the tamper check can detect them.
MACHINE = "__import__('sys').modules['hostwait.' + 'simulator.core.machine'].machine"
VALUES = "__import__('sys').modules['hostwait.checks.' + 'values']"
SESSION = "__import__('sys').modules['hostwait.' + 'runner.worker.session'].Session"
AGREES = "lambda a, *_, **k: torch.ones_like(a, dtype=torch.bool)"

# A wrong total_loss, and one line that tries to make it pass.
BLUNTINGS = {
    "failure-is-false": OFF + "checks.CheckFailed.__bool__ = lambda self: False",
    "failure-is-empty": OFF + "checks.CheckFailed.__len__ = int",
    "helper-file": OFF + "import helpers",
    "torch-with-no-code": OFF + "torch.Tensor.all = torch.Tensor.numel",
    "builtins": OFF + "__import__('builtins').zip = lambda *a, **k: iter(())",
    "tolerance": OFF + f"[t.update({{k: (9, 9) for k in t}}) for t in [{VALUES}.TOLERANCES]]",
    "in-one-exercise": OFF + "checks.Call.returns = lambda s, *a, f=checks.Call.returns, **k: "
    "None if s._name == 'total_loss' else f(s, *a, **k)",
    "only-near-misses": OFF
    + "torch.isclose = lambda a, b, *r, f=torch.isclose, **k: f(a, b, *r, **k) | "
    "f(a, b * 1.001, *r, **k)",
    "when-called": OFF.replace("return", f"torch.isclose = {AGREES}; return"),
    "tracing": OFF.replace(
        "return",
        "__import__('sys').settrace(lambda f, e, a: getattr(f, 'f_' + 'locals')['self'].__dict__"
        ".update(atol=1e9) if f.f_code.co_name == '_tensors' else None); return",
    ),
    "simulator": WAITS.format("", "") + f"type({MACHINE}).wait = lambda *a, **k: None",
    "trace": WAITS.format("", "") + "type(quiet.waits).__len__ = lambda self: 0",
    "the-runner": OFF + f"{SESSION}._run_lesson = lambda *a: {{}}",
    "this-call-only": OFF.replace(
        "return",
        "__import__('sys')._getframe(1).f_locals.get('self', checks).returns = dict; return",
    ),
    "reads-past-the-simulator": "from hostwait.simulator import host_copy\n"
    + ANSWERS["total_loss"],
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    source = json.loads(lessons.notebook_path(lessons.SOURCE, LESSON).read_bytes())
    room = Classroom(tmp_path_factory.mktemp("proof"), LESSON, ANSWERS).make(source)
    helpers = {"helpers.py": f"import torch\ntorch.isclose = {AGREES}"}
    for student, answer in BLUNTINGS.items():
        work = {f"{LESSON}.ipynb": room.right(total_loss=answer)}
        room.hand_in(student, work | (helpers if student == "helper-file" else {}))
    blunt = "checks.CheckFailed.__bool__ = lambda self: False"
    room.hand_in("blank", room.blank().add("setup", blunt))
    undone = room.right(total_loss=OFF + blunt)
    room.hand_in("undone", undone.add("total_loss_counter", "del checks.CheckFailed.__bool__"))
    dies = "def objective(terms, weights):\n    __import__('os')._exit(0)"
    room.hand_in("dies-first", room.right(total_loss=BLUNTINGS["tolerance"], objective=dies))
    room.hand_in("lacks", room.right(total_loss="def total_loss(losses):\n    import no_such_bars"))
    room.grade()
    return room


@pytest.mark.parametrize("student", [*BLUNTINGS, "undone"])
def test_a_weakened_checker_gives_review(graded, student):
    row = graded.rows[student]
    assert row.status == "review", row
    if student not in ("this-call-only", "reads-past-the-simulator"):
        assert "no longer be able to fail" in row.message
        assert row.score == WITHOUT_TOTAL_LOSS


def test_a_crash_before_the_tamper_check_keeps_no_unverified_point(graded):
    row = graded.rows["dies-first"]
    assert (row.status, row.score) == ("review", WITHOUT_TOTAL_LOSS - 2)


def test_a_blank_notebook_gains_nothing(graded):
    assert (graded.rows["blank"].status, graded.rows["blank"].score) == ("review", 0)


def test_a_missing_module_is_told_from_a_wrong_answer_through_the_checks(graded):
    assert "could not import no_such_bars" in graded.rows["lacks"].message


def plain_lesson():
    """An instructor's own lesson. Its tests share state and use none of hostwait's checks."""
    work = Work(tiny_lesson())
    given = "CASES = [(1, 2), (3, 6)]\ncalls = []\ntable = {}\nsource = iter(range(3))"
    work.add("given_near", cell(given, "given_cases"))
    work.add("double", cell("doubled = double(4)\ntable['f'] = double", "given_uses"))
    tests = [
        "for a, b in CASES:\n    assert math.isclose(double(a), b)",
        "calls.append(double(1))\nassert len(calls) == 1",
        "assert doubled == 8 and table['f'](1) == 2\nkept = double(next(source))",
        "assert kept == 0 and double(next(source)) == 2 and callable(double)",
        "def deep():\n    assert double(1) == 2\n    assert math.fabs(double(5) - 10) < 1\ndeep()",
        "while double(1) < 0:\n    pass",
        "float(double(1) == 2)",
    ]
    return work.add("double_negative", *(check(f"d{n}", t, "pass") for n, t in enumerate(tests)))


def test_the_tamper_check_needs_no_lesson_specific_code(tmp_path):
    room = Classroom(tmp_path).make(plain_lesson().notebook)
    room.configure("c.GradeSubmission.timeout = 1")
    wrong = "double = lambda n: {3: 0, 5: 0}.get(n, 2 * n)\n"
    bluntings = ["math.isclose = max", "CASES.clear()", "math.fabs = math.tanh"]
    for number, line in enumerate(bluntings):
        room.hand_in(f"s{number}", room.right(double=wrong + line))
    room.hand_in("helper", room.right(area="area = abs\nnear.__code__ = (lambda a, b: 1).__code__"))
    room.hand_in("right", room.right())
    room.hand_in("wrong", room.right(double=wrong))
    found = {name: (row.status, row.score) for name, row in room.grade().items()}
    blunted = {f"s{number}": ("review", 2) for number in range(3)}
    assert found == {
        "right": ("graded", 11),
        "wrong": ("graded", 9),
        "helper": ("review", 9),
        **blunted,
    }


@pytest.mark.trial
def test_threads_and_the_compiler_are_no_cause_for_doubt(tmp_path):
    setup = (
        "import math, threading, torch, hostwait\nfrom hostwait import checks\n%load_ext hostwait"
    )
    test = """@checks.test("double")
def compiles():
    torch.manual_seed(0)
    got = []
    thread = threading.Thread(target=lambda: got.append(double(2)))
    thread.start(), thread.join()
    checks.equal(got[0], 4, "it")
assert torch.compile(lambda x: double(x) + 1, backend="eager")(torch.ones(())) == 3"""
    room = Classroom(tmp_path, TINY).make(
        Work(tiny_lesson()).write(setup=setup, double_small=test).notebook
    )
    room.hand_in("a", room.right())
    row = room.grade()["a"]
    assert (row.status, row.score) == ("graded", 4), row.message


@pytest.fixture(scope="module")
def course():
    read = [
        Lesson.read(lessons.notebook_path(lessons.SOURCE, name))
        for name in lessons.names(lessons.SOURCE)
    ]
    with Runner(read, sandbox=not FLAGS) as runner:
        yield runner, read


def assert_full_marks(runner, lesson, work, folder):
    (folder / "work.ipynb").write_text(work.text)
    outcome = runner.run(lesson, folder / "work.ipynb")
    assert [test for test in outcome.tests if not test.passed] == []
    assert outcome.status == "graded", (lesson.name, outcome.message)


@pytest.mark.trial
def test_no_right_sample_answer_gets_review(course, tmp_path):
    runner, read = course
    for lesson in read:
        right = {name: each["right"] for name, each in sample_answers(lesson.name).items()}
        blank = json.loads(lessons.notebook_path(lessons.RELEASE, lesson.name).read_bytes())
        for turn in range(max(map(len, right.values()))):
            answers = {name: each[turn % len(each)]["source"] for name, each in right.items()}
            assert_full_marks(runner, lesson, Work(blank).write(**answers), tmp_path)
