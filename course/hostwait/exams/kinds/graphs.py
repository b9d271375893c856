"""The question that asks what a replay of a CUDA graph computes."""

from random import Random

from hostwait.exams import judge
from hostwait.exams.question import Prediction
from hostwait.rules.page import markdown_table

_SETUP = """\
x = torch.full((), {}, device="cuda")
scale = torch.full((), {}, device="cuda")
offset = {}
held = [x, scale]  # Their memory stays allocated, whatever happens to the names.
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out = x * scale + offset"""
_INPUTS = (
    "x.fill_({n})",
    'x.copy_(torch.full((), {n}, device="cuda"))',
    'x = torch.full((), {n}, device="cuda")',
    "x = x.clone().fill_({n})",
)
_SCALES = (
    "scale += {n}",
    "scale.mul_(2)",
    "scale = scale + {n}",
    "scale = scale.detach().add_({n})",
)
_SAVING_OUTPUT = ("first = out", "first = out.detach()", "first = out.clone()", "first = out + 0")


def replayed_value(rng: Random, last_lesson: int) -> Prediction:
    def changes() -> list[str]:
        lines = [rng.choice(_INPUTS), rng.choice(_SCALES), "offset += {n}"]
        return [line.format(n=rng.randint(2, 9)) for line in rng.sample(lines, 2)]

    setup = _SETUP.format(*rng.sample(range(2, 10), 3))
    lines = [*changes(), "graph.replay()", rng.choice(_SAVING_OUTPUT), *changes(), "graph.replay()"]
    rows = []
    with judge.stepping(setup) as run:
        for number, line in enumerate(lines, 1):
            exec(line, run.names)
            if line == "graph.replay()":
                rows.append((number, *run.value("held[0].item(), held[1].item(), out.item()")))
        first, answer = run.value("first.item(), (first + out).item()")
    return Prediction(
        setup,
        "\n".join(lines),
        "What is the value of `first + out` after the last line?",
        "0",
        (),
        answer,
        "A replay reads and writes the memory that was captured, whatever the names mean by then, "
        f"and keeps the Python numbers that it saw. At the end `first` is {first}: only a copy "
        "outlasts the next replay.\n\n"
        + markdown_table(("Replay at line", "Captured `x`", "Captured `scale`", "`out`"), rows),
    )
