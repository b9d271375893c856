"""The simulator against the CPU, on PyTorch's own catalogue of operators and their samples."""

import re
import warnings
from collections import Counter
from itertools import islice

import pytest
import torch
from torch.utils._pytree import tree_leaves

import hostwait
from conformance.comparison.catalogue import arguments, operators
from hostwait.simulator import host_copy

# These return uninitialized memory.
UNDEFINED = ("empty", "new_empty", "resize")
# Errors that the simulator raises because CUDA does. tests/conformance checks them.
REFUSED = "not implemented for|not supported on CUDA|No available kernel|depends on this phase"


@pytest.fixture(scope="module")
def catalogue():
    pytest.importorskip("expecttest")
    return [op for op in operators().values() if not op.name.startswith(UNDEFINED)]


def outcome(op, sample, device):
    """The results, the arguments afterwards, and the gradients."""
    first, args, kwargs = given = arguments(op, sample, device)
    torch.manual_seed(0)
    results = tree_leaves(op(first, *args, **kwargs))
    inputs = [value for value in tree_leaves(given) if isinstance(value, torch.Tensor)]
    attached = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    wanted = [x for x in inputs if x.requires_grad]
    grads = []
    if attached and wanted:
        weights = [torch.randn(x.shape, dtype=x.dtype).to(x.device) for x in attached]
        grads = torch.autograd.grad(attached, wanted, weights, allow_unused=True)
    return [host_copy(x) if isinstance(x, torch.Tensor) else x for x in (*results, *inputs, *grads)]


def verdict(op, dtype, samples, mode):
    differentiable = mode is torch.enable_grad and op.supports_autograd
    differentiable &= dtype in op.supported_backward_dtypes("cpu") and dtype != torch.int64
    found = "not run"
    for sample in islice(op.sample_inputs("cpu", dtype, requires_grad=differentiable), samples):
        try:
            with mode():
                expected = outcome(op, sample, "cpu")
        except Exception:
            continue  # There is nothing to compare with.
        try:
            with hostwait.simulate(), mode():
                actual = outcome(op, sample, "cuda")
        except Exception as error:
            if not re.search(REFUSED, str(error)):
                found = f"raises {error!r:.150}"
            continue
        try:
            torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-4, atol=1e-4)
        except AssertionError as error:
            return f"differs {error!r:.150}"
        found = "matches" if found == "not run" else found
    return found


def survey(ops, dtype, samples, mode=torch.enable_grad):
    verdicts = {}
    with warnings.catch_warnings(action="ignore"):
        for op in ops:
            if dtype in op.supported_dtypes("cpu"):
                verdicts[op.full_name] = verdict(op, dtype, samples, mode)
    faults = {name: text for name, text in verdicts.items() if text not in ("matches", "not run")}
    counts = Counter(text.split()[0] for text in verdicts.values())
    print(counts, *faults.items(), sep="\n")
    return counts


@pytest.mark.trial
def test_a_sample_of_operators_matches_the_cpu(catalogue):
    counts = survey(catalogue[::5], torch.float32, samples=3)
    assert counts["differs"] == 0 and counts["raises"] <= 3 and counts["matches"] > 120


@pytest.mark.trial
@pytest.mark.parametrize(
    ("dtype", "mode", "samples"),
    [
        (torch.float32, torch.enable_grad, 30),
        (torch.complex64, torch.enable_grad, 6),
        (torch.complex64, torch.inference_mode, 6),
        (torch.float32, torch.inference_mode, 6),
        (torch.int64, torch.no_grad, 6),
    ],
)
def test_all_operators_match_the_cpu(catalogue, dtype, mode, samples):
    counts = survey(catalogue, dtype, samples, mode)
    assert counts["differs"] == 0
    assert counts["matches"] >= 0.99 * (counts["matches"] + counts["raises"])
