"""What a learner reads when a check passes or fails."""

import numpy as np
import pytest
import torch

from hostwait import checks
from lessons.cells import kernel


def run_test(answer, body, hidden=False):
    """Run `body` as a test cell of the exercise `f`, and return what it printed."""
    cell = (
        f'@checks.test("f")\ndef does_its_job():\n    x = torch.ones(3, device="cuda")\n    {body}'
    )
    with kernel() as run:
        run("import torch\nfrom hostwait import checks")
        run(answer)
        return run(f"### BEGIN HIDDEN TESTS\n{cell}\n### END HIDDEN TESTS" if hidden else cell)


def diagnosis(answer, body, hidden=False):
    with pytest.raises(checks.CheckFailed) as raised:
        run_test(answer, body, hidden)
    return raised.value


def test_a_pass_says_what_passed():
    assert run_test("def f(x): return x", "checks.call(f, x).returns(x)") == (
        "Passed: f does its job.\n"
    )


def test_waits_are_shown_by_the_learners_line():
    answer = "def f(x):\n    total = 0\n    for loss in x:\n        total += loss.item()"
    error = diagnosis(answer, "checks.call(f, x).waits(at_most=0)")
    assert str(error).startswith(
        "f made the host wait 3 times. The limit is 0.\n\n"
        "    line 4   total += loss.item()      3 waits\n\n"
    )
    assert (error.reason, error.mistake) == ("waits", "called .item() in a loop")
    assert error._render_traceback_() == str(error).splitlines()


def test_two_reads_on_a_line_are_not_a_loop():
    answer = "def f(x): return x[0].item() + x[1].item()"
    assert diagnosis(answer, "checks.call(f, x).waits(at_most=1)").mistake == "called .item()"


def test_a_large_tensor_is_compared_at_its_first_difference():
    answer = "def f(x): return torch.ones(5, 5).triu(-2)"
    assert str(diagnosis(answer, "checks.call(f, x).returns(torch.ones(5, 5))")) == (
        "f: element [3, 0] of the result has the wrong value.\n\n"
        "    got        0.0\n    expected   1.0"
    )


def test_a_hidden_test_keeps_its_values_and_its_source():
    arguments = ("def f(x): return x", "checks.call(f, x * 77).returns(x * 99)")
    assert "99.0" in str(diagnosis(*arguments))
    assert str(diagnosis(*arguments, hidden=True)) == (
        "f: the result has the wrong value.\n"
        "In the call that failed, x was torch.float32 on cuda:0."
    )
    body = "checks.call(f, lambda: (x * 77).tolist()).waits(at_most=0)"
    assert "77" not in str(diagnosis("def f(read): read()", body, hidden=True))
    leaky = "def f(x):\n    raise ValueError(x)"
    assert "77" not in str(diagnosis(leaky, "checks.call(f, x * 77)", hidden=True))


def test_an_error_is_shown_by_the_learners_line():
    error = diagnosis("def f(x):\n    return x + torch.ones(3)", "checks.call(f, x)")
    assert "line 2   return x + torch.ones(3)" in str(error)
    assert error.mistake == "mixed tensors on different devices"


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        ("def f(x):\n    raise NotImplementedError()", "f: not attempted yet."),
        ("f = ...", "Replace the ... after f"),
        ("g = 1", "f is not defined"),
        ("def f(): pass", "Keep the parameters that were given"),
        ("def f(x):\n    return y", "line 2   return y"),
        ("def f(x):\n    raise SystemExit", "raised an error"),
        ("def f(x):\n    return f(x)", "RecursionError"),
        ("def f(x):\n    raise OSError('Either\\n  a\\n  b')", "OSError: Either\n  a\n  b"),
        ("def f(x):\n    raise OSError('a\\n' * 99)", "OSError: a\na\na\na\na\na ..."),
        ("def f(x):\n    return x.add_(1) - 1", "x now holds other values"),
    ],
)
def test_other_faults(answer, says):
    body = "call = checks.call(f, x); call.leaves_inputs_unchanged()"
    assert says in str(diagnosis(answer, body))


def test_an_operator_that_torch_lacks_is_not_a_blank():
    answer = "def f(x):\n    return torch.bitwise_not(x)"
    assert diagnosis(answer, "checks.call(f, x)").reason == "raised"


def test_a_test_neither_depends_on_nor_changes_global_state():
    answer = "def f():\n    torch.set_default_dtype(torch.float64)"
    state = torch.get_rng_state()
    assert diagnosis(answer, "torch.rand(3); checks.call(f)").reason == "global-state"
    assert torch.get_default_dtype() == torch.float32
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("actual", "expected", "reason"),
    [
        (1.0, torch.tensor(1.0), "type"),
        (torch.tensor(True), True, "type"),
        (1, True, "type"),
        (np.float32(1), 1.0, "type"),
        (torch.ones(1), torch.ones(()), "shape"),
        (torch.ones(2).half(), torch.ones(2), "dtype"),
        (torch.tensor([1.0, 2.001]), torch.tensor([1.0, 2.0]), "value"),
        (torch.tensor(float("nan")), torch.tensor(0.0), "value"),
        (np.zeros(2), np.ones(2), "value"),
        ({"a": [1, 2]}, {"a": [1, 3]}, "value"),
        ({"a": 1}, {"b": 1}, "value"),
        ([1], [1, 2], "value"),
    ],
)
def test_differences(actual, expected, reason):
    with pytest.raises(checks.CheckFailed) as raised:
        checks.equal(actual, expected, "it")
    assert raised.value.reason == reason
    checks.equal(expected, expected, "it")


@pytest.mark.parametrize(
    ("guess", "snippet", "says"),
    [
        (3, lambda: 3.0, "Right."),
        ("Float32", lambda: torch.float32, "Right."),
        ([1, "a"], lambda: (1, "a"), "Right."),
        ("error", lambda: 1 / 0, "Right."),
        (0, lambda: 3, "You predicted 0. The answer is 3."),
        (..., lambda: pytest.fail("ran without a guess"), "not attempted yet"),
    ],
)
def test_predictions(guess, snippet, says, capsys):
    checks.predict(guess)(snippet)
    assert says in capsys.readouterr().out
