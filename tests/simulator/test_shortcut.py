import pytest
import torch
from torch.autograd import forward_ad

import hostwait
from hostwait.simulator import host_copy, shortcut
from hostwait.simulator.core.machine import machine
from hostwait.trace.log import Kernel


def outcome(func, make_args):
    torch.manual_seed(0)
    args = make_args()
    with hostwait.record() as trace:
        try:
            result = func(*args)
        except (RuntimeError, TypeError, IndexError) as error:
            return type(error)
    if not isinstance(result, torch.Tensor):
        return result
    kernels = [
        (k.op, k.stream, k.cost, k.site, [view for _, view in k.reads + k.writes])
        for k in trace.log
        if isinstance(k, Kernel)
    ]
    facts = result.device, result.dtype, result.stride(), result._version, result is args[0]
    return str(host_copy(result).tolist()), facts, kernels, len(trace.waits), trace.host_ms


def rand(*size, device="cuda"):
    return torch.rand(size, device=device)


ARGUMENTS = [
    lambda: (rand(2, 2),),
    lambda: (rand(2, 2).t(), rand(2, 2)),
    lambda: (rand(2, 2), rand()),
    lambda: (rand(2, 2), rand(2, 2), rand()),
    lambda: (rand(2, 2, device="cuda:1"), 1),
    lambda: (rand(2, 2), rand(2, 2, device="cuda:1")),
    lambda: (2, rand(2)),
]


def test_the_shortcut_leaves_what_the_long_way_does(gpu):
    for func in shortcut.ROUTES:
        for make_args in ARGUMENTS:
            machine.shortcuts = False
            expected = outcome(func, make_args)
            machine.shortcuts = True
            assert [outcome(func, make_args) for _ in range(2)] == [expected] * 2, func
    assert sum(shortcut._is_plain.values()) > 100


@pytest.mark.parametrize("factory", ["zeros", "ones", "rand", "randn"])
def test_a_factory_does_too(gpu, factory):
    outcomes = []
    for machine.shortcuts in (False, True):
        outcomes.append(
            outcome(lambda size: getattr(torch, factory)(size, device=1), lambda: [(2, 3)])
        )
    assert outcomes[0] == outcomes[1]


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_it_stands_aside_for_whatever_must_see_the_call(gpu):
    x = rand(2, 2)
    for _ in range(2):
        x @ x
    with torch.autocast("cuda"):
        assert (x @ x).dtype == torch.float16
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(forward_ad.make_dual(x, x) @ x).tangent is not None
    assert (x.requires_grad_() @ x).grad_fn is not None
