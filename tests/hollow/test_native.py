"""Tests of what the hollow runtime's C code answers to torch, with the CUDA build."""

import textwrap

import pytest

pytestmark = pytest.mark.hollow
START = "from hostwait import hollow\nhollow.start()\nimport torch\n"


@pytest.fixture
def printed(cuda_python):
    def run(source):
        done = cuda_python("-c", START + textwrap.dedent(source))
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_a_launch_with_too_large_a_grid_fails_once(printed):
    source = """
        for batch in (65_535, 65_536, 1):  # This kernel has one row of blocks for each sample.
            x = torch.ones(batch, 1, 8, 8, device="cuda", dtype=torch.half)
            try:
                torch.nn.functional.scaled_dot_product_attention(x, x, x)
                print("launched")
            except RuntimeError as error:
                print(str(error).splitlines()[0])
    """
    assert printed(source) == ["launched", "CUDA error: invalid configuration argument", "launched"]


def test_a_profile_with_stacks_has_none_of_the_runtimes_frames(printed):
    source = """
        from hostwait.trace.trace import Trace

        with hollow.session.recording(Trace()), torch.profiler.profile(with_stack=True) as run:
            torch.ones(2, device="cuda").sum()
        print("aten::sum" in [row.key for row in run.key_averages()])
        print(any(event.stack for event in run.events()))
    """
    assert printed(source) == ["True", "False"]


def test_a_group_that_is_split_from_another_has_its_own_size(printed):
    source = """
        import torch.distributed as dist
        from hollow.counting import counted

        device = torch.device("cuda", 0)
        dist.init_process_group(
            "nccl", store=dist.HashStore(), rank=0, world_size=4, device_id=device
        )
        for group in (dist.new_group([0, 1]), dist.new_group([0, 1, 2]), dist.group.WORLD):
            x = torch.ones(12, device=device)
            parts = [torch.empty_like(x) for _ in range(group.size())]
            with counted() as counts:
                dist.gather(x, parts, group=group)
            print(counts.library_calls.count("ncclRecv"))
    """
    assert printed(source) == ["1", "2", "3"]
