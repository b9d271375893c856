"""Tests the simulator's event log, and replaying it."""

import pickle
import subprocess
import sys

import pytest
import torch
from torch.profiler import record_function

import hostwait
from hostwait.trace.log import HostTask, Kernel, Log, StreamWaitEvent, Sync
from hostwait.trace.records import Cause, WaitKind
from hostwait.trace.replay import duration, replay

TIMES = ("start", "end", "launches", "waits", "host_work", "backlog", "steps", "labels")


def test_a_log_replays_to_the_times_of_its_trace(gpu):
    weight, side = torch.ones(256, device="cuda", requires_grad=True), torch.cuda.Stream()
    optimizer = torch.optim.SGD([weight], lr=0.1)
    hostwait.device_work(30)
    earlier = torch.cuda.current_stream().record_event()
    with record_function("outer"), hostwait.record() as trace:
        side.wait_event(earlier)
        with torch.cuda.stream(side):
            hostwait.device_work(1)
        for _ in range(1500):  # More than the launch queue, or one part of the log, holds.
            hostwait.device_work(0.01)
        with record_function("step"):
            weight.sum().backward()
            optimizer.step()
            weight[0].item()
        hostwait.host_work(1, "load")
        side.synchronize()
    again = replay(pickle.loads(pickle.dumps(trace)).log)
    for name in (*TIMES, "peak_bytes"):
        assert getattr(again, name) == getattr(trace, name), name
    assert [wait.label for wait in trace.waits] == ["step", "outer"]
    assert [(step.label, step.waits) for step in trace.steps] == [("SGD#0", 0)]
    assert trace.peak_bytes[0] >= 2 * 1024
    assert duration(trace.log) == trace.total_ms * 1000
    assert list(trace.log.since(1030)) == list(trace.log)[1030:]


def test_following_a_stream_shows_in_the_log_even_if_it_changes_no_time(trace):
    torch.cuda.Stream().wait_stream(torch.cuda.current_stream())
    assert [entry.stream for entry in trace.log if isinstance(entry, StreamWaitEvent)] == [(0, 1)]


def test_a_wait_can_be_left_out():
    read, last = Cause(WaitKind.SCALAR_READ, "item"), Cause(WaitKind.EXPLICIT, "synchronize")
    log = Log()
    log.extend([HostTask(30), Kernel("mm", (0, 0), 50), Sync(read, 10, stream=(0, 0))] * 3)
    log.append(Sync(last))
    assert (duration(log), duration(log, lambda cause: cause == read)) == (270, 180)
    assert replay(log, lambda cause: cause == read).waits.tally() == {last: 1}
    assert list(replay(log).device_idle()) == [(0, 30), (80, 120), (170, 210), (260, 270)]


def test_a_wait_has_the_path_from_the_users_line_to_its_origin(trace):
    scale = torch.ones(2, device="cuda")
    with torch.no_grad():
        torch.distributions.Normal(
            0 * scale,
            scale,
        )
    wait = trace.waits[0]
    assert wait.path[0].source == "torch.distributions.Normal(\n    0 * scale,\n    scale,\n)"
    assert wait.origin.file.endswith("distribution.py") and wait.origin.function == "__init__"
    assert wait.origin.source.startswith("if ") and "raise" not in wait.origin.source
    assert not wait.grad


@pytest.mark.parametrize("module", ["replay", "races", "sites"])
def test_the_log_needs_no_torch(module):
    code = f"import sys; sys.modules['torch'] = None; import hostwait.trace.{module}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_cell_is_named_on_an_ipython_with_no_table_of_cells(monkeypatch):
    import linecache
    from types import SimpleNamespace

    from hostwait.trace import sites

    history = SimpleNamespace(input_hist_parsed=["", "x.item()", "y = 1", "x.item()", "z"])
    shell = SimpleNamespace(compile=object(), history_manager=history)
    cell = {"/kernel/81.py": (9, None, ["x.item()\n"], "/kernel/81.py")}
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(linecache, "cache", dict(cell))
    monkeypatch.setattr(linecache, "_ipython_cache", cell, raising=False)
    assert [sites.display_name(file) for file in (*cell, "a.py")] == ["Cell In[3]", "a.py"]
