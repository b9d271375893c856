"""Random programs of views and in-place operations do on the device what they do on the CPU."""

import random

import pytest
import torch

import hostwait
from hostwait.simulator import host_copy

STEPS = [
    lambda x, y: x.t(),
    lambda x, y: x[1:],
    lambda x, y: x[..., ::2],
    lambda x, y: x[0],
    lambda x, y: x.view(-1),
    lambda x, y: x.reshape(2, -1),
    lambda x, y: x.diagonal(),
    lambda x, y: x.unbind()[-1],
    lambda x, y: x.chunk(2)[0],
    lambda x, y: x.sum(0).expand(2, -1),
    lambda x, y: x.detach(),
    lambda x, y: x.data,
    lambda x, y: x.contiguous(),
    lambda x, y: x.clone(),
    lambda x, y: x.tanh(),
    lambda x, y: x * y.mean(),
    lambda x, y: x[x > 0],
    lambda x, y: torch.cat([x.flatten(), y.flatten()]),
    lambda x, y: x.mul_(0.5),
    lambda x, y: x.add_(y.sum()),
    lambda x, y: x.relu_(),
    lambda x, y: x.copy_(y.mean()),
    lambda x, y: x.masked_fill_(x < 0, 1),
    lambda x, y: x.t_(),
    lambda x, y: x.unsqueeze_(0),
    lambda x, y: x.squeeze_(),
    lambda x, y: x.__setitem__(0, 2.0),
    lambda x, y: x.__setitem__([0], y.sum()),
    lambda x, y: torch._foreach_mul_([x], 2),
    lambda x, y: torch.neg(x.detach(), out=y.new_empty(0)),
]


def run(seed, device):
    choose = random.Random(seed)
    start = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(seed)).to(device)
    leaf = start[0].clone().requires_grad_()
    tensors, refused = [leaf * 1, start[1]], []
    for step in range(25):
        x, y = choose.choice(tensors), choose.choice(tensors)
        try:
            # Reading these attributes updates a stale view.
            assert x.is_leaf == (x.grad_fn is None)
            result = choose.choice(STEPS)(x, y)
        except (RuntimeError, IndexError):
            refused.append(step)
        else:
            tensors += [result] if isinstance(result, torch.Tensor) else []
    try:
        sum(x.sum() for x in choose.sample(tensors, 2)).backward()
    except RuntimeError:
        refused.append("backward")
    layouts = [
        (x.shape, x.stride(), x.storage_offset(), x.requires_grad, x._version) for x in tensors
    ]
    return refused, layouts, [host_copy(x) for x in (*tensors, leaf.grad) if x is not None]


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
@pytest.mark.parametrize("seeds", [100, pytest.param(5000, marks=pytest.mark.trial)])
def test_random_programs_agree_with_the_cpu(seeds):
    expected = [run(seed, "cpu") for seed in range(seeds)]
    assert sum("backward" not in refused for refused, _, _ in expected) > seeds / 4
    with hostwait.simulate():
        for seed, (refused, layouts, values) in enumerate(expected):
            actual = run(seed, "cuda")
            assert actual[:2] == (refused, layouts), seed
            torch.testing.assert_close(actual[2], values, equal_nan=True)
