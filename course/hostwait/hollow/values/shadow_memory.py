"""Keeps the values of small device tensors in shadow memory: a host copy of each device block.

A value is either real (what a GPU would compute) or a placeholder (made up, usually zeros).
"""

from typing import Any

import torch
from torch import Tensor

from hostwait.hollow import torch_private
from hostwait.hollow.recording.machine import AllocatedBlock, machine

HOST = torch.device("cpu")
# Masks, lengths and indices decide what a program does, so integers have the higher limit.
MAX_FLOATS = 1 << 18
MAX_INTEGERS = 1 << 20
# Arithmetic on placeholders only has to keep flags and checks consistent, so its limit is low.
_MAX_PLACEHOLDER_FLOATS = 1 << 10
_LARGEST_SHADOW = 8 * MAX_INTEGERS + (1 << 20)  # The allocator may add up to 1 MiB to a block.
_STRIDED = torch.strided


def block_of(tensor: Tensor) -> AllocatedBlock | None:
    if tensor.layout is not _STRIDED:
        return None
    return machine.blocks.get(tensor.data_ptr() - int(tensor.storage_offset()) * tensor.itemsize)


def is_small(tensor: Tensor) -> bool:
    count = tensor.numel()
    if count > MAX_FLOATS and (count > MAX_INTEGERS or tensor.is_floating_point()):
        return False
    return tensor.layout is _STRIDED and not tensor.is_nested and not tensor.is_quantized


def is_worth_computing(tensor: Tensor, is_real: bool) -> bool:
    if not is_small(tensor):
        return False
    return is_real or tensor.numel() <= _MAX_PLACEHOLDER_FLOATS or not tensor.is_floating_point()


def has_real_values(tensor: Tensor) -> bool:
    if not tensor.is_cuda:
        return True
    block = block_of(tensor)
    return block.is_real if block else not tensor.numel()


def read(tensor: Tensor) -> Tensor:
    """A device tensor's values, as a host tensor that may be a view of its shadow memory."""
    block = block_of(tensor)
    if block is None or block.shadow is None:
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=HOST)
    return _view(block, tensor)


def write(tensor: Tensor, values: Tensor | None, is_real: bool = False) -> None:
    """Gives a device tensor its values. None makes it a placeholder of zeros."""
    block = block_of(tensor)
    if block is None:
        return
    block.constant = None
    if not is_real:
        block.extent = max(block.extent, _end_offset(tensor))
    if block.size > _LARGEST_SHADOW or (values is None and block.shadow is None):
        return
    if block.shadow is None:
        block.shadow = torch.zeros(block.size, dtype=torch.uint8, device=HOST).untyped_storage()
    block.is_real = is_real and (block.is_real or _covers(tensor, block.extent))
    target = _view(block, tensor)
    if values is None:
        target.zero_()
        return
    for dim, stride in enumerate(target.stride()):
        if not stride and target.shape[dim] > 1:  # An expanded tensor can be filled.
            target, values = target.narrow(dim, 0, 1), values.expand(tensor.shape).narrow(dim, 0, 1)
    target.copy_(values)


def _covers(tensor: Tensor, extent: int) -> bool:
    return not extent or (
        not tensor.storage_offset() and _end_offset(tensor) == tensor.nbytes >= extent
    )


def _end_offset(tensor: Tensor) -> int:
    """How far into its storage a tensor goes, in bytes."""
    if tensor.is_contiguous():
        return int(tensor.storage_offset()) * tensor.itemsize + tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.storage_offset() + last + 1) * tensor.itemsize


def _view(block: AllocatedBlock, tensor: Tensor) -> Tensor:
    view = torch.empty(0, dtype=tensor.dtype, device=HOST)
    view.set_(block.shadow, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj():
        torch_private.set_conj(view, True)
    if tensor.is_neg():
        torch_private.set_neg(view, True)
    return view


def move(old: AllocatedBlock, resized: Tensor) -> None:
    """Copies the shadow memory of a storage that has grown to its new block."""
    new = block_of(resized)
    if new and new is not old and new.size <= _LARGEST_SHADOW:
        new.shadow = torch.zeros(new.size, dtype=torch.uint8, device=HOST).untyped_storage()
        new.shadow[: min(old.size, new.size)].copy_(old.shadow[: new.size])
        new.is_real, new.extent = old.is_real, old.extent


def mark_host_placeholder(tensor: Tensor) -> None:
    """Marks a large host tensor as a placeholder, whose memory need not be read or written."""
    if not is_small(tensor) and tensor.layout is _STRIDED and not tensor.is_nested:
        storage: Any = tensor.untyped_storage()
        if storage.nbytes() == tensor.nbytes:
            storage.holds_placeholders = True


def is_host_placeholder(data: Any) -> bool:
    """Whether a host tensor or storage has been marked as a placeholder."""
    if isinstance(data, Tensor) and data.layout is _STRIDED:
        data = data.untyped_storage()
    return hasattr(data, "holds_placeholders")


def mark_placeholder(tensor: Tensor, keep: bool = False) -> None:
    """Marks what a kernel wrote, or will write in a replay. `keep` leaves the old values there."""
    block = block_of(tensor)
    if block is None:
        return
    if machine.capture:
        machine.capture.written.add(block)
    elif keep:
        block.is_real, block.extent = False, max(block.extent, _end_offset(tensor))
        block.constant = None
    else:
        write(tensor, None)


def is_routed(tensor: Tensor) -> bool:
    block = block_of(tensor) if tensor.is_cuda and not tensor.is_floating_point() else None
    return block is not None and block.is_routed


def mark_routed(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if tensor.is_cuda and (block := block_of(tensor)):
            block.is_routed = True
