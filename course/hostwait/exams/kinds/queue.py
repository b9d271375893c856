"""Questions about the GPU's queue: how long the host is blocked, and how many launches occur."""

from random import Random

from hostwait import simulator
from hostwait.exams import judge
from hostwait.exams.question import Prediction
from hostwait.rules.page import markdown_table
from hostwait.trace.trace import Trace

_KERNELS = ("embed", "attention", "mlp", "loss", "backward", "update", "metrics")
_HOST_TASKS = ("load", "decode", "tokenize", "collate", "log", "plot")
_READS = ("value = total.item()", "torch.cuda.synchronize()", "on_host = total.cpu()")
_NO_READS = ("size = total.numel()", "alias = total.detach()")
_TOLERANCE_MS = 0.3  # How far launch overhead may move the answer from a whole number.


def blocked_ms(rng: Random, last_lesson: int) -> Prediction:
    setup = 'total = torch.zeros((), device="cuda")\nmark = torch.cuda.Event()'
    kernels = iter(sorted(rng.sample(_KERNELS, 5), key=_KERNELS.index))
    host_tasks = iter(rng.sample(_HOST_TASKS, 3))

    def device() -> str:
        return f'hostwait.device_work({rng.randint(4, 19)}, "{next(kernels)}")'

    def host() -> str:
        return f'hostwait.host_work({rng.randint(2, 14)}, "{next(host_tasks)}")'

    marked = [device(), "mark.record()", device()]
    stages = [[*marked, host(), "mark.synchronize()" if last_lesson > 2 else _READS[1]]]
    for read in rng.sample(_READS, 2):
        work = [device(), host()]
        stages.append([*rng.sample(work, 2), read])
    stages[rng.randrange(1, 3)].insert(0, device())
    stages[rng.randrange(3)].insert(-1, rng.choice(_NO_READS))
    rng.shuffle(stages)
    lines = [line for stage in stages for line in stage]
    program = "\n".join(line for line in lines if last_lesson > 2 or "mark" not in line)
    setup = setup if last_lesson > 2 else setup.partition("\n")[0]
    with judge.run(setup, program) as run:
        trace = run.trace
        rows = [
            (wait.site.line, *(round((t - trace.start) / 1000) for t in (wait.start, wait.end)))
            for wait in trace.waits
        ]
    answer = round(trace.blocked_ms)
    if abs(trace.blocked_ms - answer) > _TOLERANCE_MS or not answer:
        raise judge.Ambiguous("The time is not close to a whole number.")
    return Prediction(
        setup,
        program,
        "`device_work(ms)` launches one kernel that runs for that many simulated milliseconds, and "
        "`host_work(ms)` keeps the host busy for as long. Nothing else takes time, and the device "
        "is idle at line 1. For how many simulated milliseconds in all does the host wait?",
        "0",
        (),
        answer,
        "A wait lasts from when the host reaches it until the work that it needs is done. An event "
        "needs only what was launched before it was recorded. In simulated milliseconds:\n\n"
        + markdown_table(("Line", "Reached at", "Released at"), rows),
    )


_LAUNCH_TASKS = (
    ("h = x * 2 + 1", "h = (x + 1).relu().square()", "h = x.tanh()", "h = x.t().exp().t()"),
    ("h = h.view(-1, 2).view(8, -1)", "h = h.detach().clone()", "h = h.float()", "h = h.half()"),
    ("gate = torch.where(h > 0, h, -h)", "gate = (h > 0) & (h < 1)", "gate = h.clamp(0, 1)"),
    ("out = torch.empty_like(h)", "out = torch.zeros_like(h)", "out = h[:4].unsqueeze(0)"),
    (
        "for row in h[:{few}]: row.mul_(0.5)",
        "rows = [row * 2 + 1 for row in h[:{few}]]",
        "rows = [h[i] for i in range({few})]",
    ),
    (
        "for p, g in zip(params, grads): p -= 0.1 * g",
        "for p, g in zip(params, grads): p.sub_(g, alpha=0.1)",
        "torch._foreach_add_(params, grads, alpha=-0.1)",
    ),
    ("for g in grads: g.zero_()", "torch._foreach_zero_(grads)", "sizes = [len(g) for g in grads]"),
)


def launch_count(rng: Random, last_lesson: int) -> Prediction:
    setup = (
        'x = torch.randn(8, 8, device="cuda")\n'
        f'params = [torch.ones(16, device="cuda") for _ in range({rng.randint(3, 12)})]\n'
        "grads = [torch.ones_like(p) for p in params]"
    )
    first, *rest = (rng.choice(task).format(few=rng.randint(2, 7)) for task in _LAUNCH_TASKS)
    lines = [first, *rng.sample(rest[:4], 3), *rest[4:]]
    rows = []
    with judge.stepping(setup) as run:
        for number, line in enumerate(lines, 1):
            with simulator.recording(trace := Trace()):
                exec(line, run.names)
            rows.append((number, f"`{line}`", len(trace.launches)))
    return Prediction(
        setup,
        "\n".join(lines),
        "How many kernels and copies do the numbered lines launch in all?",
        "0",
        (),
        sum(row[-1] for row in rows),
        "Each operator that writes device memory is a launch, and a `_foreach` operator is one "
        "for its whole list. Views, empty tensors and casts that change nothing are none.\n\n"
        + markdown_table(("Line", "Code", "Launches"), rows),
    )
