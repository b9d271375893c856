"""Questions about races: between two streams, and between a GPU-to-CPU copy and a read of it."""

from functools import cache
from random import Random

from hostwait.exams import judge
from hostwait.exams.question import Prediction
from hostwait.trace.records import RACES, FindingKind

_STREAMS = ("load", "compute", "report")
_STAGES = ("scaled", "hidden", "gated", "scores", "output")
_OPERATIONS = ("{} * 2", "{}.relu()", "{} + 1", "{}.tanh()", "{}.square()", "{}.neg()", "{}.exp()")

# The code before and after a line that writes a tensor on stream `maker`, for `taker` to read.
_HANDOVERS = (
    ("", "{taker}.wait_stream({maker})"),
    ("", "{taker}.wait_event({maker}.record_event())"),
    ("", "{maker}.synchronize()"),
    ("", "torch.cuda.synchronize()"),
    ("", "done = {maker}.record_event()\n{taker}.wait_event(done)"),
    ("", "{other}.wait_stream({maker})\n{taker}.wait_stream({other})"),
    ("", "{maker}.wait_stream({taker})"),
    ("", "{taker}.wait_stream({other})"),
    ("", "{taker}.synchronize()"),
    ("", "{maker}.wait_event({maker}.record_event())"),
    ("", "{taker}.wait_stream({other})\n{other}.wait_stream({maker})"),
    ("{taker}.wait_stream({maker})", ""),
    ("done = {maker}.record_event()", "{taker}.wait_event(done)"),
)
_STREAM_SETUP = """\
x = torch.ones(256, device="cuda")
load, compute, report = (torch.cuda.Stream() for _ in range(3))
torch.cuda.synchronize()"""


def _pipeline(handovers: list[tuple[str, str]], rng: Random) -> str:
    lines, last, maker = [], "x", rng.choice(_STREAMS)
    for name, (before, after) in zip(_STAGES, [*handovers, ("", "")], strict=False):
        taker, other = rng.sample([each for each in _STREAMS if each != maker], 2)
        work = f"with torch.cuda.stream({maker}): {name} = " + rng.choice(_OPERATIONS)
        roles = {"maker": maker, "taker": taker, "other": other}
        lines += [before.format(**roles), work.format(last), after.format(**roles)]
        last, maker = name, taker
    return "\n".join(filter(None, lines))


@cache
def _has_race(handover: tuple[str, str]) -> bool:
    with judge.run(_STREAM_SETUP, _pipeline([handover], Random(0))) as run:
        return any(finding.kind in RACES for finding in run.trace.findings)


def racing_lines(rng: Random, last_lesson: int) -> Prediction:
    handovers = rng.sample([each for each in _HANDOVERS if not _has_race(each)], len(_STAGES) - 2)
    racy_handover = rng.choice([each for each in _HANDOVERS if _has_race(each)])
    handovers.insert(rng.randint(0, len(handovers)), racy_handover)
    program = _pipeline(handovers, rng)
    with judge.run(_STREAM_SETUP, program) as run:
        races = [finding for finding in run.trace.findings if finding.kind in RACES]
    if len(races) != 1 or races[0].other is None:
        raise judge.Ambiguous("There must be exactly one race.")
    lines = sorted([races[0].other.line or 0, races[0].site.line or 0])
    return Prediction(
        _STREAM_SETUP,
        program,
        "One line writes a tensor that another reads, and nothing fixes which of the two runs "
        "first on the device. List those two lines.",
        judge.EXAMPLE_LINES,
        judge.line_numbers(program),
        lines,
        f"Line {lines[0]} writes, and line {lines[1]} reads on another stream. To order them, the "
        "reader's stream, or the host, must wait for the writer's stream after the write has been "
        "launched. That happens at every other handover.",
    )


_DOWNLOAD_SETUP = """\
loss, norm, hits, rate, scale = (torch.rand(4, device="cuda") for _ in range(5))
torch.cuda.synchronize()"""
_VALUES = ("loss", "norm", "hits", "rate", "scale")
_HOST_READS = ("log.append({}.tolist())", "log.append({}.sum())", "log.append({}.max().item())")
_OTHER_LINES = (
    "torch.cuda.synchronize()",
    "torch.cuda.current_stream().synchronize()",
    "first = {}[0].item()",
    "doubled = {} * 2",
    "size = {}.numel()",
    "time.sleep(0.0001)",
)
_EARLY_READS = 2


def early_reads(rng: Random, last_lesson: int) -> Prediction:
    setup = f"import time\n\nlog, mark = [], torch.cuda.Event()\n{_DOWNLOAD_SETUP}"
    sequences = [["mark.record()", "mark.synchronize()"]]
    sequences += [[line.format(rng.choice(_VALUES))] for line in rng.sample(_OTHER_LINES, 2)]
    for name in rng.sample(_VALUES, 4):
        download = f'host_{name} = {name}.to("cpu", non_blocking=True)'
        sequences.append([download, rng.choice(_HOST_READS).format(f"host_{name}")])
    slots = [sequence for sequence in sequences for _ in sequence]
    program = "\n".join(sequence.pop(0) for sequence in rng.sample(slots, len(slots)))
    with judge.run(setup, program) as run:
        found = [each for each in run.trace.findings if each.kind is FindingKind.READ_BEFORE_READY]
    lines = sorted({finding.site.line or 0 for finding in found})
    if len(lines) != _EARLY_READS:
        raise judge.Ambiguous("Every paper must have the same number of early reads.")
    return Prediction(
        setup,
        program,
        "List every numbered line that reads a download which may not have arrived yet.",
        judge.EXAMPLE_LINES,
        judge.line_numbers(program),
        lines,
        "A download is known to have arrived once the host has waited for its stream, as `.item()` "
        "on a device tensor does too, or for an event that was recorded after it. No such wait "
        "stands between these reads and their downloads:\n\n"
        + "\n".join(f"- Line {line}, `{program.splitlines()[line - 1]}`" for line in lines),
    )
