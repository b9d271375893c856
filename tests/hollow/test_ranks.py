"""Tests distributed jobs under --hollow: ranks meet at each collective, and hangs are reported."""

import multiprocessing
import sys
import textwrap

import pytest

from hostwait.hollow.ranks import job as jobs
from hostwait.hollow.ranks.job import CollectiveCall, Hang, Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hollow runtime needs Linux")


@pytest.fixture
def run_job(tmp_path, monkeypatch):
    """Each plan lists one rank's calls as "group:call". Returns how each rank ended."""
    monkeypatch.setattr(jobs, "_CHECK_EVERY_S", 0.02)
    context = multiprocessing.get_context("fork")

    def run_rank(rank, plans):
        job, outcome = Job(tmp_path, rank, range(len(plans))), []
        try:
            for line, step in enumerate(plans[rank].split(), 1):
                group, name = step.split(":")
                call = CollectiveCall(name, f"{name} at line {line}")
                outcome.append(job.collect(job.post(group, [*map(int, group)], call, rank)))
        except Hang as hang:
            outcome = hang
        (tmp_path / f"outcome-{rank}").write_text(str(outcome))

    def run(*plans):
        ranks = [context.Process(target=run_rank, args=(r, plans)) for r in range(len(plans))]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(60)
            process.kill()
        return [(tmp_path / f"outcome-{rank}").read_text() for rank in range(len(plans))]

    return run


def test_ranks_that_agree_get_each_others_values(run_job):
    assert run_job("012:a 01:b", "012:a 01:b", "012:a")[1] == "[{0: 0, 2: 2}, {0: 0}]"


@pytest.mark.parametrize(
    ("plans", "lines"),
    [
        (["01:a 01:b", "01:a"], "Rank 0 waited in b at line 2. Rank 1 ended after a at line 1."),
        (["012:a", "012:b", "012:b"], "Rank 0 called a at line 1. Ranks 1, 2 called b at line 1."),
        (["01:a 10:b", "10:b 01:a"], "Rank 0 waited in a at line 1. Rank 1 waited in b at line 1."),
    ],
)
def test_a_hang_is_reported_with_the_line_of_each_rank(run_job, plans, lines):
    outcome = run_job(*plans)[0]
    assert outcome.startswith("The job would hang") and outcome.endswith(lines)


def test_of_a_large_job_the_first_and_the_last_rank_run():
    assert (jobs.ranks_to_run(8), jobs.ranks_to_run(9)) == (list(range(8)), [0, 8])


@pytest.fixture
def torchrun(audit, tmp_path):
    """The body starts on line 5."""

    def run(body, *options, job=("--nproc-per-node=2",)):
        (tmp_path / "train.py").write_text(
            "import os, torch, torch.distributed as dist\n"
            "torch.cuda.set_device(int(os.environ['LOCAL_RANK'])); "
            "dist.init_process_group('nccl')\n"
            "rank, size = dist.get_rank(), dist.get_world_size()\n"
            "x = torch.full((size,), rank + 1.0, device='cuda')\n" + textwrap.dedent(body).lstrip()
        )
        return audit(*options, "torchrun", *job, "train.py")

    return run


@pytest.mark.hollow
@pytest.mark.parametrize(("nodes", "per_node"), [(1, 3), (8, 8)])
def test_the_waits_of_the_last_rank_count(torchrun, nodes, per_node):
    body = """
    node = dist.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))[0]
    dist.all_reduce(x, group=node)
    for _ in range(10 * (rank == size - 1)):
        x.sum().item()
    """
    job = f"--nnodes={nodes}", f"--nproc-per-node={per_node}"
    done, report = torchrun(body, "--max-waits=0", job=job)
    assert [objection["reason"] for objection in report["objections"]] == ["too-many-waits"]
    assert [(w["rank"], w["count"]) for w in report["waits"]] == [(nodes * per_node - 1, 10)]
    assert done.returncode == 1


@pytest.mark.hollow
@pytest.mark.parametrize(
    ("body", "lines"),
    [
        (
            "dist.all_reduce(x)\nif rank == 0: dist.barrier()",
            "Rank 0 waited in barrier() at train.py:6. "
            "Rank 1 ended after all_reduce(2 x float32, SUM) at train.py:5.",
        ),
        (
            "dist.all_reduce(x[rank:])",
            "Rank 0 called all_reduce(2 x float32, SUM) at train.py:5. "
            "Rank 1 called all_reduce(1 x float32, SUM) at train.py:5.",
        ),
        (
            "dist.recv(x, 1 - rank)\ndist.send(x, 1 - rank)",
            "Rank 0 waited in recv(2 x float32, from rank 1) at train.py:5. "
            "Rank 1 waited in recv(2 x float32, from rank 0) at train.py:5.",
        ),
        (
            "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).cuda())\n"
            "for _ in range(3 + rank): model(x).sum().backward()",
            "Rank 1 waited in all_reduce(6 x float32, SUM) at train.py:6.",
        ),
    ],
)
def test_a_job_that_would_hang_fails(torchrun, body, lines):
    done, report = torchrun(body)
    assert done.returncode == 1
    assert report["failure"].startswith("The job would hang") and report["failure"].endswith(lines)
    assert "Traceback" not in done.stderr


@pytest.mark.hollow
def test_a_crash_of_one_rank_is_not_called_a_hang(torchrun):
    done, report = torchrun("1 / (1 - rank)\ndist.barrier()")
    assert done.returncode == 1
    assert "hang" not in report["failure"] and "ZeroDivisionError" in done.stdout


@pytest.mark.hollow
def test_small_collectives_give_true_values(torchrun):
    body = """
    def check(tensor, expected):
        if tensor.tolist() != expected:
            os._exit(print(rank, tensor, expected, flush=True) or 7)
    other, new = 1 - rank, lambda count=2: torch.empty(count, device="cuda")
    dist.all_reduce(y := x.clone()); check(y, [3, 3])
    dist.all_reduce(y := x.clone(), dist.ReduceOp.AVG, async_op=True).wait(); check(y, [1.5, 1.5])
    dist.reduce(y := x.clone(), 1, dist.ReduceOp.MIN); check(y, [1, 1])
    dist.broadcast(y := x.clone(), 1); check(y, [2, 2])
    dist.all_gather_into_tensor(y := new(4), x); check(y, [1, 1, 2, 2])
    dist.all_gather(ys := [new(1), new(2)], x[: rank + 1]); check(torch.cat(ys), [1, 2, 2])
    dist.reduce_scatter_tensor(y := new(1), x.cumsum(0)); check(y, [3 * (rank + 1)])
    dist.all_to_all_single(y := new(), x.cumsum(0)); check(y, [rank + 1, 2 * rank + 2])
    dist.scatter(y := new(), [x, x * 5] if rank == 0 else None); check(y, [1 + 4 * rank] * 2)
    batch = [dist.P2POp(dist.irecv, y := new(), other), dist.P2POp(dist.isend, x, other)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    check(y, [other + 1] * 2)
    dist.recv(y := new(), 0) if rank else dist.send(y := x, 1); check(y, [1, 1])
    gloo = dist.new_group(backend="gloo")
    dist.all_reduce(y := x.cpu(), group=gloo); check(y, [3, 3])
    for group in (None, gloo):
        dist.broadcast_object_list(objects := [f"from {rank}"], 0, group)
        assert objects == ["from 0"]
    if rank == 0:
        torch.save(x, "shared.pt")
    dist.barrier()
    check(torch.load("shared.pt", "cpu"), [1, 1])
    """
    done, report = torchrun(body, "--max-waits=99")
    assert (done.returncode, report["objections"]) == (0, []), done.stdout + done.stderr


@pytest.mark.hollow
def test_ranks_that_the_program_spawns_are_compared_too(audit):
    source = """
import os, torch.distributed as dist
def work(rank):
    dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    if rank:
        dist.all_reduce(torch.ones(1, device="cuda"))
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)"""
    _, report = audit(source=source)
    assert "Rank 1 waited in all_reduce(1 x float32, SUM) at train.py:7." in report["failure"]
