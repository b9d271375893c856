"""An asynchronous collective on gloo uses its tensors until the program waits for it."""

import pytest
import torch
import torch.distributed as dist


@pytest.fixture
def x(trace, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield torch.ones(4, device="cuda")
    dist.destroy_process_group()


def poll(work):
    while not work.is_completed():
        pass


@pytest.mark.parametrize(
    ("finish", "races"),
    [
        (lambda work: None, True),
        (lambda work: work.wait(), False),
        (lambda work: work.get_future().wait(), False),
        (poll, False),
    ],
)
def test_using_the_tensor_before_the_work_is_done_is_a_race(trace, x, finish, races):
    finish(dist.all_reduce(x, async_op=True))
    x.div_(2)
    assert [each.kind for each in trace.findings] == ["stream-race"] * races


def test_each_work_is_waited_for_by_itself(trace, x):
    y = x.clone()
    works = [dist.all_reduce(each, async_op=True) for each in (x, y)]
    works[0].wait()
    x.div_(2)
    assert not trace.findings
    y.sum()
    assert [each.site.source for each in trace.findings] == ["y.sum()"]


def test_an_input_may_be_read_but_not_written(trace, x):
    dist.all_reduce(x)
    dist.all_gather([x.clone()], x, async_op=True)
    dist.broadcast(x, 0, async_op=True)
    x.sum()
    assert not trace.findings
    x.zero_()
    assert [each.site.source for each in trace.findings] == ["x.zero_()"]
