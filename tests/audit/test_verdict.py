"""Tests that a limit on waits passes only if the audit could see all the waits."""

import subprocess
import sys
import threading
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor

import pytest
import torch

import hostwait
from hostwait.trace.records import Reason, Site, Unknown
from hostwait.trace.trace import Trace
from hostwait.trace.verdict import judge


@torch.library.custom_op("audited::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@pytest.fixture
def x():
    with hostwait.simulate():
        yield torch.ones(3, device="cuda")


@pytest.mark.parametrize("work", [lambda x: x * 2, lambda x: x.item()], ids=["compute", "read"])
def test_a_device_chosen_before_the_block_fails(work):
    x = torch.ones(1, device="cpu")
    with pytest.raises(AssertionError, match="stayed on the host"), hostwait.limit_waits(0):
        work(x)


def test_training_on_the_host_fails_despite_one_unrelated_launch(x):
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    with pytest.raises(AssertionError, match="stayed on the host"), hostwait.limit_waits(0):
        x + 1
        for _ in range(2):
            weight.sum().backward()
            optimizer.step()


def test_a_question_about_a_shape_passes(x):
    with hostwait.limit_waits(0) as trace:
        assert (x.shape, x.size(0), len(x), x.view(1, 3).dim()) == ((3,), 3, 3, 2)
    assert not trace.launches


def test_an_unknown_operator_fails(x):
    with pytest.raises(AssertionError, match=r"unknown whether .*mystery"), hostwait.limit_waits(9):
        mystery(x)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("own_hook", [False, True])
def test_a_crashed_thread_fails_with_its_message_and_line(x, monkeypatch, own_hook):
    expected = r"KeyError: 'batch', at .*test_verdict.py:\d+"
    with pytest.raises(AssertionError, match=expected), hostwait.limit_waits(0):
        if own_hook:
            monkeypatch.setattr(threading, "excepthook", lambda args: None)
        thread = threading.Thread(target=lambda: {"x": x + 1}["batch"])
        thread.start()
        thread.join()


def test_a_pools_error_fails_only_if_nobody_collects_it(x):
    with hostwait.limit_waits(0), ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: 1 / 0).exception()
    with (
        pytest.raises(AssertionError, match="ZeroDivisionError"),
        hostwait.limit_waits(0),
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(lambda: 1 / 0)


def test_a_task_that_a_pool_drops_is_no_crash_but_a_broken_pool_is(x):
    with hostwait.limit_waits(0):
        Future().set_exception(RuntimeError("The pool is closed."))
    with pytest.raises(AssertionError, match="BrokenExecutor"), hostwait.limit_waits(0):
        Future().set_exception(BrokenExecutor())


def test_a_block_that_leaves_its_work_to_a_child_fails(x):
    command = [sys.executable, "-S", "-c", "pass"]
    with pytest.raises(AssertionError, match="child process"), hostwait.limit_waits(0):
        subprocess.run(command, check=True)
    with hostwait.limit_waits(0):
        subprocess.run(command, check=True)
        x + 1


def test_a_comment_accepts_a_wait_but_only_where_asked(x):
    with hostwait.limit_waits(0) as trace:
        x.sum().item()  # hostwait: accept
        print(
            x.sum().item(),
        )  # hostwait: accept, it is the result
    assert [objection.reason for objection in judge(trace, 0)] == [Reason.TOO_MANY]
    with pytest.raises(AssertionError, match="waited once"), hostwait.limit_waits(0):
        print("# hostwait: accept", x.sum().item())


def test_every_reason_is_given():
    trace = Trace(unknown=[Unknown("odd", Site("a.py", 1))], host_ops=1)
    assert [objection.reason for objection in judge(trace, 0)] == [Reason.UNKNOWN, Reason.ON_HOST]


def test_two_files_of_one_name_are_told_apart(x, tmp_path):
    with pytest.raises(AssertionError) as failure, hostwait.limit_waits(0):
        for folder in ("data", "model"):
            path = tmp_path / folder / "utils.py"
            path.parent.mkdir()
            path.write_text("out = x[\n    x > 0  # positive\n]\n")
            exec(compile(path.read_text(), str(path), "exec"), {"x": x})
    assert "data/utils.py:1    out = x[x > 0]" in str(failure.value)
    assert "model/utils.py:1   out = x[x > 0]" in str(failure.value)
