"""A placeholder is assumed to be finite, so a test for NaN or infinity has a known answer."""

import math

import torch
from torch import Tensor

from hostwait.hollow.values import shadow_memory
from hostwait.hollow.values.operators import Args, OperatorSchema

UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"  # GradScaler's test.

# An operator's result, for masks that are all true or all false.
_OF_MASKS = {
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda masks: not masks[0]),
    **dict.fromkeys(("logical_and", "bitwise_and", "mul", "all"), all),
    **dict.fromkeys(("logical_or", "bitwise_or", "any"), any),
    **dict.fromkeys(("sum", "count_nonzero"), lambda masks: None if masks[0] else False),
}


def known_answer(operator: OperatorSchema, args: Args, sources: list[Tensor]) -> bool | None:
    """The value of every element of the result, if that is known whatever the sources hold."""
    name = operator.name
    if name in ("isnan", "isposinf"):
        return False
    if name in ("eq", "ne"):  # isinf and isfinite are made of these.
        left, right = args[:2]
        if isinstance(right, float) and right == math.inf:
            return name == "ne"
        if isinstance(right, Tensor) and left is right:
            return name == "eq"
    elif name in _OF_MASKS and sources and (name != "mul" or len(sources) == 2):
        masks = [constant_of(source) for source in sources]
        if None not in masks:
            return _OF_MASKS[name](masks)
    return None


def constant_of(tensor: Tensor) -> bool | None:
    is_mask = tensor.dtype is torch.bool and tensor.is_cuda
    block = shadow_memory.block_of(tensor) if is_mask else None
    return block.constant if block else None


def fill(result: Tensor, answer: bool) -> None:
    if shadow_memory.is_small(result):
        shadow_memory.write(result, torch.tensor(answer, device=shadow_memory.HOST), is_real=True)
        return
    shadow_memory.mark_placeholder(result)
    block = shadow_memory.block_of(result)
    if block and result.nbytes == result.untyped_storage().nbytes():
        block.constant = answer
