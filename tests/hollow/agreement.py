"""Lists the waits of each lesson's cells and each field report: `agreement.py SOURCE OUT.json`.

SOURCE is "simulator" or "hollow". test_runtime.py compares the two.
"""

import contextlib
import io
import json
import linecache
import sys
from collections import Counter
from pathlib import Path

import hostwait
from hostwait import hollow
from hostwait.render.timeline.display import Ranks

ROOT = Path(__file__).parents[2]
# The traces that a cell produced: those of rank 0, and those of each call of an answer.
of_ranks, of_calls = [], []


def execute(name, source, scope):
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    with contextlib.redirect_stdout(io.StringIO()):
        exec(compile(source, name, "exec"), scope)


def waits_of(name, source, scope):
    raised = []
    of_ranks.clear()
    of_calls.clear()
    with hostwait.record() as trace:
        try:
            execute(name, source, scope)
        except Exception as error:
            raised = [f"raises {type(error).__name__}"]
    waits = [wait for each in of_ranks or of_calls or [trace] for wait in each.waits]
    # A wait in a lesson's test has no source line. Under `on_nccl` it is given a line of this file,
    # so remove that line before comparing.
    places = ("the test:None" if w.file == __file__ else f"{w.file}:{w.line}" for w in waits)
    counts = Counter(f"{place} {wait.kind}" for place, wait in zip(places, waits, strict=True))
    return sorted(f"{place} x{count}" for place, count in counts.items()) + raised


def on_nccl(function, *args, world_size=2):
    """Replaces `run_ranks` on the hollow runtime: only rank 0, in torch's own process group."""
    import torch.distributed as dist

    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=world_size)
    try:
        with hostwait.record() as trace:
            result = function(0, *args)
    finally:
        dist.destroy_process_group()
    return Ranks([result] * world_size, [trace] * world_size)


def keeping(function, traces, trace_of):
    def kept(*args, **kwargs):
        made = function(*args, **kwargs)
        traces.append(trace_of(made))
        return made

    return kept


def lessons():
    """A lesson's program is its cells, with the solutions and the visible tests."""
    from hostwait import checks
    from hostwait.checks import inputs, prediction, testing

    # Disable `clean_torch`, which would always select the simulator.
    prediction.clean_torch = testing.clean_torch = contextlib.nullcontext
    run_ranks = on_nccl if hollow.is_started() else hostwait.run_ranks
    hostwait.run_ranks = keeping(run_ranks, of_ranks, lambda ranks: ranks.traces[0])
    # Placeholder values and timings would fail the tests, but later calls must still be recorded.
    checks.equal = checks.require = lambda *args, **kwargs: None
    assertions = "returns", "waits", "takes", "launches"
    for name in (*assertions, "leaves_inputs_unchanged", "updates_in_place"):
        setattr(checks.Call, name, checks.equal)
    inputs.host_copy = lambda tensor: tensor  # On the CUDA build the checker's own copies wait.
    checks.call = keeping(checks.call, of_calls, lambda call: call.trace)
    for path in sorted(ROOT.glob("source/*/*.ipynb")):
        scope = {"__name__": "__main__", "display": print}
        with hostwait.record():
            for cell in json.loads(path.read_text())["cells"]:
                source = "".join(cell["source"]).replace("%load_ext hostwait", "")
                source = source.partition("### BEGIN HIDDEN TESTS")[0]
                if cell["cell_type"] == "code" and not source.startswith("%%"):
                    name = f"{path.stem}/{cell['id']}"
                    yield name, waits_of(name, source, scope)


def field_reports():
    for path in (ROOT.parent / "shared" / "cases").glob("*.json"):
        for case in json.loads(path.read_text()) if path.stem in ("field_reports", "races") else ():
            for version in ("before", "after"):
                name = f"{path.stem}/{case['id']}/{version}"
                scope = {}
                execute("setup", "import torch, numpy as np, torch.nn.functional as F", scope)
                yield name, waits_of(name, case[version] + "\nrun(torch.device('cuda'))", scope)


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        if sys.argv[1] == "hollow":
            from hostwait.trace.trace import Trace

            stack.enter_context(hollow.session.devices(2, None))
            stack.enter_context(hollow.session.recording(Trace()))
        found = dict([*field_reports(), *lessons()])
    Path(sys.argv[2]).write_text(json.dumps(found, indent=1))
