"""Runs the samples of OpInfo, PyTorch's own catalogue of operators, forward and backward."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map

from conformance.claim import differences, digest
from conformance.comparison.sides import Outcome, Side

SAMPLES = 10  # Samples per operator, chosen evenly from its first SAMPLES_SEEN.
SAMPLES_SEEN = 120
_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.float16)


@cache
def operators() -> dict[str, Any]:
    with (
        # If CUDA is available, this import initializes it, and then no process can be forked.
        mock.patch.object(torch.cuda, "is_available", lambda: False),
        # The import would also stop later tests from setting flags in `torch.backends`.
        mock.patch.object(torch.backends, "disable_global_flags"),
    ):
        from torch.testing._internal.common_methods_invocations import op_db
    for op in op_db:
        if op.name.startswith("jiterator"):
            # It cached the value that it saw during the import above.
            op.op.is_cuda_available = True
    return {op.full_name: op for op in op_db}


def placed(value: Any, device: str) -> Any:
    """Returns a copy on the device, with the same strides and storage offset."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return device
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided or value.is_conj() or value.is_neg():
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    whole = value.new_empty(0).set_(value.untyped_storage()).to(device, copy=True)
    view = whole.as_strided(value.shape, value.stride(), value.storage_offset())
    return view.detach().requires_grad_(value.requires_grad)


def arguments(op: Any, sample: Any, device: str) -> tuple[Any, Any, Any]:
    given = (sample.input, sample.args, sample.kwargs)
    first, args, kwargs = tree_map(lambda value: placed(value, device), given)
    return first, sample.args if op.name == "tensor_split" else args, kwargs  # Host indices.


def _sketch(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        kind = str(value.dtype).removeprefix("torch.")
        is_plain = value.layout == torch.strided and value.is_contiguous()
        return f"{kind}{list(value.shape)}{'' if is_plain else ' strided'}"
    if isinstance(value, float):
        return round(value, 3)
    return getattr(value, "__name__", "function") if callable(value) else value


def sketch(sample: Any) -> str:
    """Describes a sample without its tensors' values, to identify it across versions of torch."""
    return repr(tree_map(_sketch, (sample.input, sample.args, sample.kwargs)))


def samples(op: Any, dtype: torch.dtype, limit: int = SAMPLES_SEEN) -> dict[str, Any]:
    """The samples by key, made on the host so that both sides get the same values."""
    differentiable = op.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
    made = op.sample_inputs("cpu", dtype, requires_grad=differentiable)
    return {digest(sketch(sample)): sample for sample in islice(made, limit)}


def passes(op: Any, sample: Any, side: Side) -> Iterator[Outcome]:
    """Runs a sample forward and then, if it can be, backward."""
    given, outputs = side.observe(lambda: arguments(op, sample, "cuda"))
    if given.error:
        yield given
        return
    first, args, kwargs = outputs
    torch.manual_seed(0)
    forward, results = side.observe(lambda: op(first, *args, **kwargs))
    yield forward
    attached = [x for x in tree_leaves(results) if getattr(x, "requires_grad", False)]
    if attached and op.supports_autograd and all(x.layout == torch.strided for x in attached):
        gradients = [torch.ones_like(x) for x in attached]
        yield side.observe(lambda: torch.autograd.backward(attached, gradients))[0]


@dataclass(frozen=True)
class Calls:
    """Some samples of one operator."""

    name: str
    keys: tuple[str, ...] | None = None  # None means that the samples are chosen automatically.

    def samples(self) -> dict[str, Any]:
        op = operators()[self.name]
        supported = op.supported_dtypes("cpu") or op.supported_dtypes("cuda")
        dtype = next((dtype for dtype in _DTYPES if dtype in supported), None)
        found = samples(op, dtype) if dtype else {}
        every = list(found)
        spread = (every[len(every) * place // SAMPLES] for place in range(SAMPLES) if every)
        return {key: found[key] for key in self.keys or spread if key in found}

    def run(self, side: Side) -> dict[str, Outcome]:
        op, outcomes = operators()[self.name], {}
        with warnings.catch_warnings(action="ignore"):
            chosen = self.samples()
            with side.session():
                for key, sample in chosen.items():
                    names = (key, f"{key}.backward")
                    outcomes.update(zip(names, passes(op, sample, side), strict=False))
        for outcome in outcomes.values():
            outcome.peak = 0  # Peak memory is not meaningful for such small tensors.
        return outcomes

    def faults(self, found: Outcome) -> list[str]:
        return []  # Nothing is claimed: whatever the CUDA build does is right.

    def differences(self, simulated: Outcome, verdict: Outcome) -> list[str]:
        return differences(simulated, verdict)
