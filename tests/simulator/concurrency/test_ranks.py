"""Simulated ranks, through torch.distributed's own functions."""

import signal
import threading
import warnings

import pytest
import torch
import torch.distributed as dist

import hostwait
from hostwait.simulator.distributed.collectives import CollectiveMismatch
from hostwait.trace.records import FindingKind
from hostwait.trace.replay import replay

Op = dist.ReduceOp


@pytest.fixture(autouse=True)
def leaves_nothing_behind():
    with hostwait.simulate():
        yield
    assert not dist.is_initialized()
    for thread in threading.enumerate():
        if thread.name.startswith("rank "):
            thread.join(10)
            assert not thread.is_alive()


def own(rank, dtype=torch.float32):
    return torch.arange(1, 4, device="cuda", dtype=dtype) * (rank + 1)


@pytest.mark.parametrize(
    ("op", "dtype", "right"),
    [
        (Op.SUM, torch.float32, [6, 12, 18]),
        (Op.AVG, torch.float16, [2, 4, 6]),
        (Op.AVG, torch.int64, [2, 4, 6]),
        (Op.PRODUCT, torch.int64, [6, 48, 162]),
        (Op.MIN, torch.float64, [1, 2, 3]),
        (Op.MAX, torch.float32, [3, 6, 9]),
    ],
)
def test_all_reduce_gives_true_values_and_no_wait(op, dtype, right):
    def work(rank):
        x = own(rank, dtype)
        dist.all_reduce(x, op)
        return x

    ranks = hostwait.run_ranks(work, world_size=3)
    assert [x.tolist() for x in ranks.results] == [right] * 3
    assert not any(trace.waits or trace.findings for trace in ranks.traces)


def test_the_other_collectives():
    def work(rank):
        dist.init_process_group("nccl")
        assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (rank, 3, "nccl")
        sent, summed, share = own(rank), own(rank), torch.empty(1, device="cuda")
        parts, whole, objects = [own(0) for _ in range(3)], own(0).repeat(3), [None] * 3
        dist.broadcast(sent, src=2)
        dist.reduce(summed, dst=1)
        dist.all_gather(parts, own(rank))
        with warnings.catch_warnings(action="ignore"):  # Newer versions have other names for them.
            dist.all_gather_into_tensor(whole, own(rank))
            dist.reduce_scatter_tensor(share, own(rank))
        dist.all_gather_object(objects, "a" * rank)
        dist.destroy_process_group()
        assert torch.cat(parts).tolist() == whole.tolist() == [1, 2, 3, 2, 4, 6, 3, 6, 9]
        assert (sent.tolist(), objects) == ([3, 6, 9], ["", "a", "aa"])
        return summed[0].item(), share.item()

    assert hostwait.run_ranks(work, world_size=3).results == [(1, 6), (6, 12), (3, 18)]


def test_parts_may_differ_in_size_or_be_strided():
    def work(rank):
        parts = [torch.empty(size, device="cuda") for size in (0, 1, 2)]
        dist.all_gather(parts, own(rank)[:rank])
        share = torch.empty(rank, device="cuda")
        dist.reduce_scatter(share, parts)
        columns = torch.zeros(3, 3, device="cuda")
        dist.all_gather(list(columns.T), own(rank))
        return [part.tolist() for part in parts], share.tolist(), columns[1].tolist()

    ranks = hostwait.run_ranks(work, world_size=3)
    assert ranks.results == [([[], [2], [3, 6]], share, [2, 4, 6]) for share in ([], [6], [9, 18])]
    assert not any(trace.findings for trace in ranks.traces)


def test_a_late_rank_holds_up_the_devices_of_the_rest_but_not_their_hosts():
    def work(rank):
        hostwait.host_work(8 * (rank == 1))
        dist.all_reduce(own(rank))
        hostwait.device_work(1)

    ranks = hostwait.run_ranks(work)
    early, late = ranks.traces
    assert early.host_ms < 0.1
    assert early.total_ms == pytest.approx(late.total_ms) == pytest.approx(9.05, abs=0.05)
    mine, theirs = (trace.launches[-2] for trace in ranks.traces)
    assert (mine.op, mine.stream, mine.end) == ("nccl:all_reduce", 1, theirs.end)
    assert "8.0 simulated ms waiting for rank 1" in ranks.svg()
    assert not late.notes
    assert replay(early.log).launches == early.launches


@pytest.mark.parametrize("waits", [True, False])
def test_an_async_collective_overlaps_and_races_until_waited_for(waits):
    def work(rank):
        x = torch.ones(2**18, device="cuda")
        handle = dist.all_reduce(x, async_op=True)
        hostwait.device_work(1)
        assert not handle.is_completed()
        if waits:
            handle.wait()
        x.sum()

    trace = hostwait.run_ranks(work).traces[0]
    assert trace.total_ms < 1.1
    assert not trace.waits
    assert [each.kind for each in trace.findings] == ([] if waits else [FindingKind.STREAM_RACE])


def test_a_barrier_is_a_wait():
    def work(rank):
        hostwait.device_work(5 * rank)
        dist.barrier()

    trace = hostwait.run_ranks(work).traces[0]
    assert [wait.op for wait in trace.waits] == ["barrier"]
    assert trace.blocked_ms > 5


@pytest.mark.parametrize(
    ("work", "says"),
    [
        (lambda rank: rank == 1 and dist.barrier(), "Ranks 0, 2 returned without it"),
        (lambda rank: dist.all_reduce(own(0)[rank:]), r"Rank 1 called all_reduce\(2 x float32"),
        (lambda rank: dist.all_reduce(own(0), Op.MAX if rank else Op.SUM), "MAX"),
        (lambda rank: dist.broadcast(own(0), src=rank), "root 2"),
        (lambda rank: dist.all_gather([own(0)[rank:]] * 3, own(0)[rank:]), r"all_gather\(2 x"),
        (lambda rank: dist.all_reduce(own(0)) if rank else dist.barrier(), "0 called barrier"),
    ],
)
def test_ranks_that_disagree_are_diagnosed_even_if_they_catch_it(work, says):
    def stubborn(rank):
        for _ in range(2):
            try:
                work(rank)
            except RuntimeError:
                continue

    for function in (work, stubborn):
        with pytest.raises(CollectiveMismatch, match=says):
            hostwait.run_ranks(function, world_size=3)


@pytest.mark.parametrize(
    ("work", "error", "says"),
    [
        (lambda rank: dist.barrier() if rank == 0 else 1 / 0, ZeroDivisionError, "on rank 1"),
        (lambda rank: dist.all_reduce(torch.ones(1)), RuntimeError, "device type cpu"),
        (lambda rank: dist.all_reduce(own(0)[::2]), ValueError, "contiguous"),
        (lambda rank: dist.all_gather([own(0)], own(0)), ValueError, "output holds 3"),
        (lambda rank: dist.broadcast(own(0), src=2), ValueError, "no rank 2"),
        (lambda rank: dist.all_gather([own(0)[:1], own(0)], own(0)), ValueError, r"\[1, 3\]"),
        (lambda rank: dist.all_reduce(own(0, torch.int16)), TypeError, "process group: Short"),
        (lambda rank: dist.broadcast(own(0).to(torch.uint32), 0), TypeError, "group: UInt32"),
        (lambda rank: dist.all_reduce(own(0).to(torch.float8_e5m2)), RuntimeError, "Float8"),
        (lambda rank: dist.all_reduce(own(0).int(), Op.BOR), ValueError, "BOR with NCCL"),
        (lambda rank: dist.send(own(0), 1 - rank), NotImplementedError, "send"),
        (lambda rank: dist.new_group([0]), NotImplementedError, "further groups"),
        (lambda rank: hostwait.run_ranks(print), RuntimeError, "outside any rank"),
        (None, TypeError, "a function of the rank"),
    ],
)
def test_misuse_is_named(work, error, says):
    with pytest.raises(error, match=says):
        hostwait.run_ranks(work)


def test_ranks_share_no_tensor_no_clock_and_no_random_numbers():
    with pytest.raises(RuntimeError, match="share no memory"):
        hostwait.run_ranks(lambda rank, x: dist.all_reduce(x), own(0))

    def work(rank):
        first = torch.rand(()).item()
        torch.manual_seed(1)
        dist.barrier()
        return first, torch.rand(()).item()

    state = torch.get_rng_state()
    with hostwait.record() as outer:
        (a, b), (c, d) = hostwait.run_ranks(work).results
    assert a != c
    assert b == d
    assert not outer.launches
    assert [each.op for each in outer.unknown] == ["run_ranks"]
    assert torch.equal(state, torch.get_rng_state())


def test_an_interrupt_stops_a_rank_that_never_ends():
    def work(rank):
        if rank == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while True:
                pass
        dist.barrier()

    with pytest.raises(KeyboardInterrupt):
        hostwait.run_ranks(work)
    assert own(1).tolist() == [2, 4, 6]


def test_a_mismatch_names_the_line_of_the_call():
    def work(rank):
        return rank and dist.barrier()

    with pytest.raises(CollectiveMismatch, match=f"on line {work.__code__.co_firstlineno + 1}\\."):
        hostwait.run_ranks(work)
