"""The question that asks which gradients are wrong. Finite differences give the true ones."""

from functools import cache
from random import Random

from hostwait.exams import judge
from hostwait.exams.question import Prediction
from hostwait.rules.page import markdown_table

_NAMES = ("gain", "bias", "decay", "slope", "shift", "temp", "mix", "margin")
_TERMS = (
    "{t} = {p}.detach() * x",
    "{t} = {p}.data * x",
    "{t} = {p}.item() * x",
    "{t} = {p} * {p}.detach() * x",
    "{t} = x * x.new_tensor([{p}.item()])",
    "with torch.no_grad(): {t} = {p} * x",
    "{t} = ({p} * x).detach().requires_grad_()",
    "held = x.clone(); {t} = {p} * held; held.data.mul_(2)",
    "{t} = {p}.clone() * x",
    "{t} = {p} * x.detach()",
    "{t} = {p}.cpu().cuda() * x",
    "{t} = {p}.float() * x",
    "{t} = {p} * x; logged = {t}.detach().sum()",
    "{t} = {p} * x; shown = {p}.item()",
    "{t} = torch.stack([{p}, {p}]).mean() * x",
    "{t} = {p} * x.data",
    "copy = x.clone(); copy.data.mul_(2); {t} = {p} * copy",
    "with torch.no_grad(): half = x / 2\n{t} = {p} * half",
)
_COUNT, _WRONG = 6, 2
_STEP = 2**-6


def _setup(names: list[str], perturbed: str = "") -> str:
    lines = ['x = torch.linspace(1, 2, 4, device="cuda")']
    for number, name in enumerate(names):
        value = 1 + number / 4 + _STEP * (name == perturbed)
        lines.append(f'{name} = torch.full((), {value}, device="cuda", requires_grad=True)')
    return "\n".join(lines)


def _program(names: list[str], terms: list[str]) -> str:
    parts = zip(names, terms, "abcdef", strict=False)
    lines = [term.format(p=name, t=t) for name, term, t in parts]
    total = " + ".join("abcdef"[: len(lines)])
    text = "\n".join([*lines, f"loss = ({total}).sum()", "loss.backward()"])
    return text.replace("; ", "\n").replace("(): ", "():\n    ")


def _gradients(names: list[str], program: str) -> dict[str, tuple[float | None, float]]:
    """For each parameter, the gradient from autograd and the one from finite differences."""
    with judge.run(_setup(names), program) as run:
        loss, grads = run.value("loss.item()"), [run.names[name].grad for name in names]
        given = [None if grad is None else grad.item() for grad in grads]
    true = []
    for name in names:
        with judge.run(_setup(names, name), program.removesuffix("loss.backward()")) as run:
            true.append((run.value("loss.item()") - loss) / _STEP)
    return dict(zip(names, zip(given, true, strict=True), strict=True))


def _is_wrong(given: float | None, true: float) -> bool:
    return given is None or abs(given - true) > 0.05 * abs(true)


@cache
def _breaks_gradient(term: str) -> bool:
    return _is_wrong(*_gradients(["p", "q"], _program(["p", "q"], [term, "{t} = {p} * x"]))["p"])


def wrong_gradients(rng: Random, last_lesson: int) -> Prediction:
    names = rng.sample(_NAMES, _COUNT)
    terms = rng.sample([term for term in _TERMS if _breaks_gradient(term)], _WRONG)
    terms += rng.sample([term for term in _TERMS if not _breaks_gradient(term)], _COUNT - _WRONG)
    rng.shuffle(terms)
    program = _program(names, terms)
    found = _gradients(names, program)
    rows = [
        (f"`{name}`", "None" if given is None else f"{given:.0f}", f"{true:.0f}")
        for name, (given, true) in found.items()
    ]
    return Prediction(
        _setup(names),
        program,
        "Nothing raises. List every parameter whose `.grad` is then missing, or is not the rate at "
        "which `loss` changes with that parameter.",
        '["name", "other"]',
        tuple(names),
        [name for name in names if _is_wrong(*found[name])],
        "A gradient is lost where a parameter leaves the graph: through `.detach()`, `.data`, "
        "`.item()` or `no_grad`. It is wrong where `.data` changes a tensor that backward needs. "
        "The true rates come from nudging each parameter, and are rounded.\n\n"
        + markdown_table(("Parameter", "`.grad`", "True rate"), rows),
    )
