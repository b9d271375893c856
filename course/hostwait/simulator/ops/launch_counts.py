"""Counts the kernel launches of operators that take lists of tensors, such as `_foreach_add`.

CUDA batches many tensors into one launch if they have the same device, dtype and layout. Otherwise
it launches once for each. The limits are those of CUDA 13 builds, in
ATen/native/cuda/MultiTensorApply.cuh. Older builds batch a seventh as many.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import ceil, inf
from typing import Any

import torch
from torch import Tensor

Count = Callable[[Sequence[Any], Mapping[str, Any]], int]

_CHUNK = 65536  # Elements for one block of threads.
_BLOCKS = 2240  # In one launch.
_TENSORS = {1: 770, 2: 448, 3: 336, 4: 252, 5: 210}  # In one launch, by the number of lists.
_TENSORS_WITH_NUMBERS = 672  # If each tensor has its own scalar.
_CAT_TENSORS = {True: 128, False: 64}  # By whether they are contiguous.

_NEEDS_FLOATS = """
    acos addcdiv addcmul asin atan cos cosh div erf erfc exp expm1 lerp lgamma log log10 log1p log2
    norm powsum reciprocal rsqrt sigmoid sin sinh sqrt tan tanh ceil floor frac round trunc
"""
_REDUCTIONS = ("max", "norm", "powsum")
_OPTIMIZERS = ("_fused_adam", "_fused_adamw", "_fused_adagrad", "_fused_sgd")


def counter_for(name: str) -> Count | None:
    """A function of the operator's arguments, or None if a call is one launch."""
    if name.startswith("_foreach_"):
        return partial(_foreach, name.removeprefix("_foreach_").rstrip("_"), name.endswith("_"))
    if name.rstrip("_") in _OPTIMIZERS:
        return _optimizer
    if name == "_amp_foreach_non_finite_check_and_unscale_":
        return _unscale
    return _join if name in ("cat", "stack") else None


def _count_batched(tensors: Sequence[Tensor], most: int) -> int:
    """Counts batched launches. A batch is full at `most` tensors, or at the limit of blocks."""
    launches = held = blocks = 0
    for tensor in tensors:
        if chunks := ceil(tensor.numel() / _CHUNK):
            full, blocks = divmod(blocks + chunks, _BLOCKS)
            launches += full
            held = min(blocks, 1) if full else held + 1
            if held == most:
                launches, held, blocks = launches + 1, 0, 0
    return launches + bool(blocks)


def _count_unbatched(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.numel() > 0 for tensor in tensors)


def _dims(tensor: Tensor) -> list[tuple[int, int]]:
    """The stride and size of each dimension whose size is not 1."""
    return [pair for pair in zip(tensor.stride(), tensor.shape, strict=True) if pair[1] != 1]


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill one range of memory with no gaps, in any order."""
    if tensor.is_contiguous():
        return True
    expected = 1
    for stride, size in sorted(_dims(tensor)):
        if stride != expected:
            return False
        expected *= size
    return True


def same_layout(first: Tensor, second: Tensor) -> bool:
    same_strides = first.stride() == second.stride() or _dims(first) == _dims(second)
    return same_strides and first.shape == second.shape and is_dense(first)


def _can_batch(lists: Sequence[Sequence[Tensor]], across_dtypes: bool = False) -> bool:
    device = lists[0][0].device
    for tensors in lists:
        dtype = (tensors if across_dtypes else lists[0])[0].dtype
        for tensor, first in zip(tensors, lists[0], strict=True):
            if tensor.device != device or tensor.dtype != dtype or not same_layout(tensor, first):
                return False
    return True


def _tensor_lists(args: Sequence[Any]) -> list[Sequence[Tensor]]:
    return [a for a in args if isinstance(a, list | tuple) and a and isinstance(a[0], Tensor)]


def _foreach(verb: str, in_place: bool, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    lists = _tensor_lists(args)
    tensors, dtype = lists[0], lists[0][0].dtype
    own_numbers = [a for a in args if isinstance(a, list | tuple) and not isinstance(a[0], Tensor)]
    numbers = own_numbers[0] if own_numbers else args
    if verb in _REDUCTIONS:
        order = args[1] if len(args) > 1 else 2
        fast = order in (0, 1, 2, inf) and all(tensor.numel() for tensor in tensors)
    else:
        fast = verb != "mm" and not any(_widens(number, dtype) for number in numbers)
    if verb in _NEEDS_FLOATS.split() and not (dtype.is_floating_point or dtype.is_complex):
        fast = False
    if not (fast and _can_batch(lists, across_dtypes=verb == "copy")):
        return _count_unbatched(tensors)
    if verb in _REDUCTIONS:  # Clear a buffer, reduce each block into it, then reduce those.
        return 1 + _count_batched(tensors, _TENSORS[1]) + 1
    most = _TENSORS[len(lists) + (not in_place)]
    return _count_batched(tensors, min(most, _TENSORS_WITH_NUMBERS) if own_numbers else most)


def _widens(number: Any, dtype: torch.dtype) -> bool:
    kind = {int: torch.int64, float: torch.float64, complex: torch.complex128}.get(type(number))
    return kind is not None and not torch.can_cast(kind, dtype)


def _optimizer(args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    # All but SGD end with a list of step counts, which does not count towards the limit.
    lists = len(_tensor_lists(args)) - (len(args) > 3)
    return _count_batched(args[0], _TENSORS[lists])


def _unscale(args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    gradients = args[0]
    if _can_batch([gradients]):
        return _count_batched(gradients, _TENSORS[1])
    return _count_unbatched(gradients)


def _join(args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    tensors = args[0]
    if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        return _count_unbatched(tensors)
    contiguous = all(tensor.is_contiguous() for tensor in tensors)
    return ceil(len(tensors) / _CAT_TENSORS[contiguous]) if _count_unbatched(tensors) else 0
