"""The question that asks for the peak GPU memory of a short program."""

from random import Random

from hostwait.exams import judge
from hostwait.exams.question import Prediction
from hostwait.rules.page import markdown_table

# Each step makes `new`, often from `old`, which is a float32 matrix with rows of 1 KiB.
_ALLOCATING = (
    "{new} = {old} * 2",
    "{new} = ({old} + 1).relu()",
    "{new} = {old}.clone().add_(1)",
    "{new} = torch.cat([{old}, {old}])",
    "{new} = {old}[:4].clone()",
    "{new} = {old}.half().float()",
    '{new} = torch.zeros({rows}, 256, device="cuda")',
)
_SHARING = (
    "{new} = {old}[:4]",
    "{new} = {old}.detach()",
    "{new} = {old}.add_(1)",
    '{new} = {old}.to("cuda")',
    "{new} = {old}.float()",
)
_RELEASING = ("del {old}", "{old} = {old}.cpu()", "{old} = None")
_NAMES = ("hidden", "scores", "cache", "window", "buffer", "output")
_ROWS = range(8, 65, 4)


def peak_kib(rng: Random, last_lesson: int) -> Prediction:
    names, alive = iter(rng.sample(_NAMES, 5)), ["x"]
    lines = [f'x = torch.ones({rng.choice(_ROWS)}, 256, device="cuda")']
    middle = rng.sample([_ALLOCATING, _ALLOCATING, _SHARING, _RELEASING], 4)
    for steps in (_ALLOCATING, *middle, _RELEASING, _ALLOCATING):
        if not alive:
            raise judge.Ambiguous("Nothing is left to compute with.")
        old, new = rng.choice(alive), "" if steps is _RELEASING else next(names)
        lines.append(rng.choice(steps).format(old=old, new=new, rows=rng.choice(_ROWS)))
        alive = [*alive, new] if new else [name for name in alive if name != old]
    rows = []
    with judge.stepping("") as run:
        start = run.value("torch.cuda.memory_allocated()")
        for number, line in enumerate(lines, 1):
            run.value("torch.cuda.reset_peak_memory_stats()")
            exec(line, run.names)
            sizes = run.value("torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()")
            rows.append((number, *((size - start) // 1024 for size in sizes)))
    return Prediction(
        "",
        "\n".join(lines),
        "A row of 256 float32 values takes 1 KiB, and nothing is allocated before line 1. What is "
        "`torch.cuda.max_memory_allocated()` after the last line, in KiB?",
        "0",
        (),
        max(row[1] for row in rows),
        "A view adds nothing, and keeps its whole storage alive. A temporary result counts until "
        "the operator that reads it has made its own. In KiB:\n\n"
        + markdown_table(("Line", "Most during it", "In use after it"), rows),
    )
