"""Keeps the values of small device tensors on the host, in a twin of each block."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hostwait.hollow.recording.machine import AllocatedBlock, machine

HOST = torch.device("cpu")
# Masks, lengths and indices steer a program, so they are followed further than other numbers.
MOST_FLOATS = 1 << 18
MOST_INTEGERS = 1 << 20
_LARGEST_TWIN = 8 * MOST_INTEGERS + (1 << 20)  # The allocator may add up to 1 MiB to a block.
_STRIDED = torch.strided


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif type(value) is list or type(value) is tuple:
            found += tensors_in(value)
    return found


def block_of(tensor: Tensor) -> AllocatedBlock | None:
    if tensor.layout is not _STRIDED:
        return None
    return machine.blocks.get(tensor.data_ptr() - int(tensor.storage_offset()) * tensor.itemsize)


def is_small(tensor: Tensor) -> bool:
    count = tensor.numel()
    if count > MOST_FLOATS and (count > MOST_INTEGERS or tensor.is_floating_point()):
        return False
    return tensor.layout is _STRIDED and not tensor.is_nested and not tensor.is_quantized


def has_real_values(tensor: Tensor) -> bool:
    if not tensor.is_cuda:
        return True
    block = block_of(tensor)
    return block.is_true if block else not tensor.numel()


def read(tensor: Tensor) -> Tensor:
    """A device tensor's values, as a host tensor that may be a view of its twin."""
    block = block_of(tensor)
    if block is None or block.twin is None:
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=HOST)
    return _view(block, tensor)


def write(tensor: Tensor, values: Tensor | None, true: bool = False) -> None:
    """Gives a device tensor its values. None makes it a placeholder of zeros."""
    block = block_of(tensor)
    if block is None:
        return
    block.constant = None
    if not true:
        block.extent = max(block.extent, _reach(tensor))
    if block.size > _LARGEST_TWIN or (values is None and block.twin is None):
        return
    if block.twin is None:
        block.twin = torch.zeros(block.size, dtype=torch.uint8, device=HOST).untyped_storage()
    block.is_true = true and (block.is_true or _covers(tensor, block.extent))
    target = _view(block, tensor)
    if values is None:
        target.zero_()
        return
    for dim, stride in enumerate(target.stride()):
        if not stride and target.shape[dim] > 1:  # An expanded tensor can be filled.
            target, values = target.narrow(dim, 0, 1), values.expand(tensor.shape).narrow(dim, 0, 1)
    target.copy_(values)


def _covers(tensor: Tensor, extent: int) -> bool:
    return not extent or (not tensor.storage_offset() and _reach(tensor) == tensor.nbytes >= extent)


def _reach(tensor: Tensor) -> int:
    """How far into its storage a tensor goes, in bytes."""
    if tensor.is_contiguous():
        return int(tensor.storage_offset()) * tensor.itemsize + tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.storage_offset() + last + 1) * tensor.itemsize


def _view(block: AllocatedBlock, tensor: Tensor) -> Tensor:
    view = torch.empty(0, dtype=tensor.dtype, device=HOST)
    view.set_(block.twin, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj():
        torch._C._set_conj(view, True)
    if tensor.is_neg():
        torch._C._set_neg(view, True)
    return view


def move(old: AllocatedBlock, resized: Tensor) -> None:
    """A storage that grows is copied to a new block."""
    new = block_of(resized)
    if new and new is not old and new.size <= _LARGEST_TWIN:
        new.twin = torch.zeros(new.size, dtype=torch.uint8, device=HOST).untyped_storage()
        new.twin[: min(old.size, new.size)].copy_(old.twin[: new.size])
        new.is_true, new.extent = old.is_true, old.extent


def blank(tensor: Tensor) -> None:
    """Marks a large host tensor as a placeholder, whose memory need not be read or written."""
    if not is_small(tensor) and tensor.layout is _STRIDED and not tensor.is_nested:
        storage: Any = tensor.untyped_storage()
        if storage.nbytes() == tensor.nbytes:
            storage.holds_placeholders = True


def is_blank(storage: object) -> bool:
    return hasattr(storage, "holds_placeholders")


def mark_placeholder(tensor: Tensor, keep: bool = False) -> None:
    """Makes a placeholder of what a kernel wrote, or will write when its graph is replayed."""
    block = block_of(tensor)
    if block is None:
        return
    if machine.capture:
        machine.capture.written.add(block)
    elif keep:
        block.is_true, block.extent = False, max(block.extent, _reach(tensor))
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
