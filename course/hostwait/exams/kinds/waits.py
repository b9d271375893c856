"""The question that asks which lines make the host (CPU) wait for the device (GPU)."""

from functools import cache
from random import Random

from hostwait.exams import judge
from hostwait.exams.question import Prediction

_SETUP = """\
logits = torch.randn(8, 4, device="cuda")
labels = torch.randint(4, (8,), device="cuda")
losses = F.cross_entropy(logits, labels, reduction="none")
loss, best = losses.mean(), losses.min()
host_batch = torch.ones(8, 4).pin_memory()"""

# Groups of similar statements, as (lesson that teaches it, code). The simulator finds which wait.
_TASKS: tuple[tuple[tuple[int, str], ...], ...] = (
    (
        (4, "last_loss = loss.item()"),
        (4, "last_loss = float(loss)"),
        (4, "last_loss = loss.detach().cpu()"),
        (4, "last_loss = loss.detach().clone()"),
        (4, "last_loss = loss.float()"),
    ),
    (
        (4, 'message = f"loss {loss:.3f}"'),
        (4, 'message = "worst: " + str(losses.max())'),
        (4, 'message = f"{len(losses)} losses on {losses.device}"'),
        (4, 'message = f"logits of shape {tuple(logits.shape)}"'),
    ),
    (
        (4, "improved = bool(loss < best)"),
        (4, "improved = 1 if loss < best else 0"),
        (4, "improved = loss < best"),
        (4, "improved = (loss < best).int()"),
    ),
    (
        (4, "hardest = int(losses.argmax())"),
        (4, "hardest = losses.topk(2).indices.tolist()"),
        (4, "hardest = losses.argmax()"),
        (4, "hardest = losses.topk(2).indices"),
    ),
    (
        (4, "assert logits.isfinite().all()"),
        (4, "assert 7 not in labels"),
        (4, "assert logits.size(0) == labels.numel()"),
        (4, "assert logits.is_floating_point()"),
    ),
    (
        (4, "perfect = torch.equal(logits.argmax(1), labels)"),
        (4, "perfect = not (logits.argmax(1) != labels).any()"),
        (4, "perfect = torch.eq(logits.argmax(1), labels).all()"),
        (4, "perfect = ~(logits.argmax(1) != labels).any()"),
    ),
    (
        (4, "per_example = losses.tolist()"),
        (4, "per_example = losses.cpu().numpy()"),
        (4, "per_example = list(losses)"),
        (4, "per_example = losses.unbind()"),
    ),
    (
        (4, "positives = len((logits > 0).nonzero())"),
        (10, "positives = logits[logits > 0].numel()"),
        (4, "positives = (logits > 0).count_nonzero()"),
        (4, "positives = (logits > 0).sum()"),
    ),
    (
        (6, 'scale = torch.tensor(0.5, device="cuda")'),
        (6, "scale = logits.new_tensor([0.5, 2.0])"),
        (6, 'scale = torch.full((), 0.5, device="cuda")'),
        (6, "scale = logits.new_ones(2) * 0.5"),
    ),
    (
        (6, 'positions = torch.arange(8).to("cuda")'),
        (6, 'positions = torch.arange(len(labels), device="cuda")'),
    ),
    (
        (9, "lowest = min(loss, best)"),
        (9, "lowest = torch.minimum(loss, best)"),
        (9, "lowest = torch.where(loss < best, loss, best)"),
    ),
    (
        (9, "capped = loss if loss < 2 else loss / 2"),
        (9, "capped = max(loss, 2.0)"),
        (9, "capped = loss.clamp(max=2.0)"),
    ),
    (
        (10, "kept = losses[labels != 0].sum()"),
        (10, "kept = losses.masked_select(labels != 0).sum()"),
        (10, "kept = losses.masked_fill(labels == 0, 0).sum()"),
        (10, "kept = losses[::2].sum()"),
    ),
    (
        (10, "classes = labels.unique()"),
        (10, "classes = torch.bincount(labels, minlength=4)"),
        (10, "classes = labels.sort().values"),
        (10, "classes = F.one_hot(labels, 4).sum(0)"),
    ),
    (
        (10, "rows = torch.where(labels == 1)"),
        (10, "rows = logits.repeat_interleave(labels, dim=0)"),
        (10, "rows = logits[labels]"),
        (10, "rows = logits.repeat_interleave(2, dim=0)"),
    ),
    (
        (11, 'batch = host_batch.to("cuda")'),
        (11, "batch = host_batch.cuda()"),
        (11, 'batch = host_batch.to("cuda", non_blocking=True)'),
    ),
    (
        (11, "columns = logits[:, [0, 2]]"),
        (11, "columns = logits[:, 0:3:2]"),
        (11, 'columns = logits.to("cuda")[:, 0]'),
    ),
)
_LINES, _WAITING = 8, 3


@cache
def _does_wait(statement: str) -> bool:
    with judge.run(_SETUP, statement) as run:
        return bool(run.trace.waits)


def waiting_lines(rng: Random, last_lesson: int) -> Prediction:
    taught = [[line for lesson, line in task if lesson <= last_lesson] for task in _TASKS]
    tasks = rng.sample([task for task in taught if task], _LINES)
    waiting_positions = rng.sample(range(_LINES), _WAITING)
    program = "\n".join(
        rng.choice([line for line in task if _does_wait(line) == (at in waiting_positions)])
        for at, task in enumerate(tasks)
    )
    with judge.run(_SETUP, program) as run:
        waits = list(run.trace.waits)
    return Prediction(
        _SETUP,
        program,
        "List every numbered line that makes the host wait for the device.",
        judge.EXAMPLE_LINES,
        judge.line_numbers(program),
        sorted({wait.site.line or 0 for wait in waits}),
        judge.why_they_wait(waits)
        + "\n\nThe other lines only launch work, or use what the host knows already.",
    )
