"""Questions about a result's device and dtype, and about which tensors `model.to()` moves."""

from random import Random

import torch

from hostwait.exams import judge
from hostwait.exams.question import Prediction
from hostwait.rules.page import markdown_table

_DEVICES = ("cpu", "cuda:0", "cuda:1")
_DTYPES = ("float16", "bfloat16", "float32", "float64", "int64")

# Each makes a vector of four from `last`, the result so far, and the given vectors `a` and `b`.
_STEPS = (
    (1, "{last}.to({a}.device)"),
    (1, "{last}.to({a}.dtype)"),
    (1, "{last}.to({a}.device) + {a}"),
    (1, "{a}.to({last}.device) * {last}"),
    (1, "{last} * 0.5"),
    (1, "{last} / 2"),
    (1, "{last} * torch.tensor(2.0, dtype=torch.float64)"),
    (1, "{last}.cuda()"),
    (1, "{last} + {a}.sum().to({last}.device)"),
    (6, "{last}.new_zeros(4)"),
    (6, "{last}.new_full((4,), 0.5)"),
    (6, "torch.ones_like({last})"),
    (6, "torch.zeros_like({last}, dtype={a}.dtype)"),
    (6, "torch.ones(4, device={last}.device)"),
    (6, "torch.arange(4, device={last}.device)"),
    (6, "torch.zeros({last}.shape, dtype={last}.dtype)"),
    (6, "{a}.new_ones(4).to({last}.device)"),
)
# These would make earlier steps irrelevant, so they are used only as a program's first line.
_FIRST_STEPS = ("{last}.to({a})", "{last}.to({a}.device, {b}.dtype)", "{last}.to({b}.device)")
_DISCARDED_CALLS = ("{last}.to({a}.device)", "{last}.to({a})", "{last}.cpu()", "{last}.double()")


def _device_and_dtype(tensor: torch.Tensor) -> str:
    return f"{tensor.device} {str(tensor.dtype).removeprefix('torch.')}"


def result_type(rng: Random, last_lesson: int) -> Prediction:
    given = ["x", "scale", "bias"]
    dtypes, devices = rng.sample(_DTYPES, 3), rng.sample(_DEVICES, 3)
    setup = "\n".join(
        f'{name} = torch.ones(4, dtype=torch.{dtype}, device="{device}")'
        for name, dtype, device in zip(given, dtypes, devices, strict=True)
    )
    steps = rng.sample([step for lesson, step in _STEPS if lesson <= last_lesson], 3)
    steps.insert(0, rng.choice(_FIRST_STEPS))
    names, last, lines = ["first", "second", "third", "result"], "x", []
    for name, step in zip(names, steps, strict=True):
        a, b = rng.sample(given, 2)
        lines.append(f"{name} = " + step.format(last=last, a=a, b=b))
        last = name
    at, a = rng.randint(1, 3), rng.choice(given)
    lines.insert(at, rng.choice(_DISCARDED_CALLS).format(last=names[at - 1], a=a))
    program = "\n".join(lines)
    with judge.run(setup, program) as run:
        places = {name: _device_and_dtype(run.names[name]) for name in names}
    # Most programs end in float32. Reject half of those, so that guessing it does not pay.
    if places["result"].endswith(" float32") and rng.random() < 0.5:
        raise judge.Ambiguous("The answer is the commonest one.")
    return Prediction(
        setup,
        program,
        "The machine has two GPUs, and the first is the current one. On which device is `result`, "
        "and what is its dtype?",
        '"cuda:7 int8"',
        (*_DEVICES, *_DTYPES),
        places["result"],
        f"Line {at + 1} changes nothing, since its result is dropped. The others give:\n\n"
        + markdown_table(("Name", "Device and dtype"), [(f"`{k}`", v) for k, v in places.items()]),
    )


# Ways to store a tensor in a module, each with the expression that accesses the tensor.
_WAYS_TO_STORE = (
    ("self.{name} = nn.Parameter({make})", "{name}"),
    ("self.{name} = nn.Parameter({make}, requires_grad=False)", "{name}"),
    ('self.register_buffer("{name}", {make})', "{name}"),
    ('self.register_buffer("{name}", {make}, persistent=False)', "{name}"),
    ("self.{name} = nn.ParameterList([{make}])", "{name}[0]"),
    ("self.{name} = nn.ModuleList([nn.Linear(4, 4)])", "{name}[0].weight"),
    ('self.{name} = nn.ModuleDict({{"main": nn.Linear(4, 4)}})', '{name}["main"].weight'),
    ("self.{name} = nn.CrossEntropyLoss(weight={make})", "{name}.weight"),
    ("self.{name} = nn.BatchNorm1d(4)", "{name}.running_mean"),
    ("self.{name} = {make}", "{name}"),
    ("self.{name} = {make}.requires_grad_()", "{name}"),
    ("self.{name} = nn.Parameter({make}) * 0.1", "{name}"),
    ("self.{name} = [nn.Linear(4, 4)]", "{name}[0].weight"),
    ("self.{name} = [nn.Parameter({make})]", "{name}[0]"),
    ('self.{name} = {{"main": nn.Linear(4, 4)}}', '{name}["main"].weight'),
)
_ATTRIBUTES = ("gate", "prior", "mixer", "anchor", "extra", "adapter", "head", "memory", "probe")
_MAKERS = ("torch.ones(4)", "torch.zeros(4)", "torch.rand(4)", "torch.full((4,), 0.5)")
_STORED, _LEFT_ON_HOST = 7, 3


def left_behind(rng: Random, last_lesson: int) -> Prediction:
    names = rng.sample(_ATTRIBUTES, _STORED)
    ways = dict(zip(names, rng.sample(_WAYS_TO_STORE, _STORED), strict=True))
    body = [way.format(name=name, make=rng.choice(_MAKERS)) for name, (way, _) in ways.items()]
    move = rng.choice(['model = Net().to("cuda")', "model = Net().cuda()"])
    head = ["class Net(nn.Module):", "    def __init__(self):", "        super().__init__()"]
    program = "\n".join([*head, *(f"        {line}" for line in body), move])
    with judge.run("", program) as run:
        left = [
            name
            for name, (_, access) in ways.items()
            if not run.value(f"model.{access.format(name=name)}").is_cuda
        ]
    if len(left) != _LEFT_ON_HOST:
        raise judge.Ambiguous("Every paper must leave the same number of tensors on the host.")
    return Prediction(
        "",
        program,
        "List every attribute of `model` that holds a tensor which is still on the host.",
        '["name", "other"]',
        tuple(names),
        left,
        "A move takes the parameters and buffers of the module and of its registered submodules. "
        "It does not look at plain tensors, nor inside Python's lists and dicts:\n\n"
        + "\n".join(f"- `{body[names.index(name)]}`" for name in left),
    )
