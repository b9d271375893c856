"""Measures the time that replay and ranking add to an audit, and how it grows with the trace.

Run it with: python benchmarks/audit.py

Times are CPU times on one thread. The programs use the smallest operators. The simulator is fastest
on those, so the ranking takes its largest share of the time.
"""

import argparse
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch

from hostwait.audit.backends import Settings, recording
from hostwait.render.report.audit_report import AuditReport
from hostwait.trace.log import Log, OptimizerStep
from hostwait.trace.replay import replay
from hostwait.trace.run import AuditedRun, Process
from hostwait.trace.trace import Trace

PROGRAMS = {  # Each value is (launches between two waits, number of source lines that wait).
    "a wait every 50 launches, on 3 lines": (50, 3),
    "a wait every 50 launches, on 100 lines": (50, 100),
    "a wait after every launch, on 10 lines": (1, 10),
}


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def run(between: int, lines: int, launches: int) -> Trace:
    step = f"    for _ in range({between}): y = x + x\n    y.item()\n" * lines
    source = f"for _ in range({launches // (between + 1) // lines}):\n{step}    optimizer.step()"
    with recording(Settings()) as trace:
        x = torch.ones((), device="cuda")
        exec(source, {"x": x, "optimizer": torch.optim.SGD([x])})
    return trace


def rank(trace: Trace) -> str:
    return AuditReport("benchmark", AuditedRun([Process(trace)])).json()


def lengthened(trace: Trace, launches: int) -> Trace:
    """Returns a longer trace, made by repeating one step."""
    entries = list(trace.log)
    first, second = islice(
        (n for n, entry in enumerate(entries) if isinstance(entry, OptimizerStep)), 2
    )
    log = Log()
    for _ in range(launches // (trace.steps[1].launches - trace.steps[0].launches)):
        log.extend(entries[first:second])
    return replay(log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=10**6, help="the longest trace to rank")
    longest = parser.parse_args().launches
    torch.set_num_threads(1)
    sample = run(50, 3, 1000)
    rank(sample)
    print("Replay and ranking, as a share of running the program on the simulator")
    for name, shape in PROGRAMS.items():
        running, trace = timed(run, *shape, 20_000)
        ranking, _ = timed(rank, trace)
        print(f"  {name:42}{ranking / running:5.0%} of {running:.1f} s")
    print("Replay and ranking, by the length of the trace")
    for launches in (longest // 100, longest // 10, longest):
        trace = lengthened(sample, launches)
        seconds, _ = timed(rank, trace)
        each = seconds / len(trace.launches) * 1e6
        print(f"  {len(trace.launches):9,} launches {seconds:6.2f} s, {each:.1f} microseconds each")


if __name__ == "__main__":
    main()
