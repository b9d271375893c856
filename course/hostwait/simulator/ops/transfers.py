"""Copies between host and device, and the indexing that hides such copies."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hostwait.rules import general
from hostwait.simulator.core.device_names import HOST, index_of, not_simulated
from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor, is_pinned, pin, regions, values_of, wrap
from hostwait.simulator.distributed import gloo
from hostwait.simulator.findings import pinned
from hostwait.simulator.ops import placement
from hostwait.simulator.ops.launch_counts import laid_out_alike
from hostwait.simulator.ops.operators import Operator
from hostwait.trace import costs

_MASKS = (torch.bool, torch.uint8)


def to_copy(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.Tensor:
    source, target = args[0], kwargs.get("device")
    if source.layout != torch.strided or source.is_quantized or source.is_nested:
        raise not_simulated("sparse, quantized or nested tensors")
    index = source._index if target is None else index_of(target)
    options = {**kwargs, "device": target if index is None else HOST, "pin_memory": None}
    non_blocking = options.pop("non_blocking", False)
    result = operator.call(values_of(source), **options)
    if index is not None:
        result = wrap(result, index)
    elif result.device != HOST:
        return result
    elif non_blocking:
        pin(result)
    _account("to", result, source, non_blocking)
    return result


def copy_into(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.Tensor:
    target, source, *rest = args
    source = gloo.reclaimed(source)
    operator.call(values_of(target), values_of(source))
    if not target.is_meta:
        _account("copy_", target, source, bool(rest and rest[0]))
    return target


def _account(op: str, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
    size, memory = target.nbytes, (regions([source]), regions([target]))
    if size == 0:
        machine.spend(costs.DISPATCH)
    elif not isinstance(source, DeviceTensor):
        assert isinstance(target, DeviceTensor)
        rule = None if non_blocking else general.COPY_TO_DEVICE
        if non_blocking:
            pinned.uploading(source, target._index)
        if _is_staged(source, target):
            memory = (), memory[1]  # The device reads a copy, so the source is free at once.
        machine.transfer(op, target._index, size, rule, *memory)
    elif not isinstance(target, DeviceTensor):
        machine.transfer(op, source._index, size, None, *memory)
        if not non_blocking:
            machine.drain(general.COPY_TO_HOST, op, source._index)
        elif not is_pinned(target):
            machine.drain(general.NON_BLOCKING_TO_PAGEABLE, op, source._index)
        elif _is_staged(target, source):
            machine.drain(general.NON_BLOCKING_TO_STRIDED, op, source._index)
        else:
            pinned.downloading(target)
    elif source._index == target._index:
        name = op if source.dtype == target.dtype else "cast"  # So as not to pass for a transfer.
        machine.launch(name, source._index, costs.kernel_time(size + source.nbytes), False, *memory)
    else:
        # The copy runs on the source's stream, and each device's stream waits for the other's.
        sender, receiver = (machine.selected.queues[end._index] for end in (source, target))
        machine.follow(sender, receiver)
        machine.transfer(op, source._index, size, None, *memory)
        machine.follow(receiver, sender)


def _is_staged(host: torch.Tensor, device: torch.Tensor) -> bool:
    """Whether the host's end of a copy goes through a contiguous tensor in ordinary memory."""
    return not (
        host.is_contiguous() or (host.dtype == device.dtype and laid_out_alike(host, device))
    )


def prepare_indexing(operator: Operator, args: Sequence[Any]) -> None:
    """Accounts for what CUDA does to the indices and the value before the kernel can start."""
    target, indices = args[0], [index for index in args[1] if index is not None]
    value = args[2] if len(args) > 2 else None
    home = target.device
    if any(index.device not in (HOST, home) for index in indices):
        raise RuntimeError(
            f"indices should be either on cpu or on the same device as the indexed tensor ({home})"
        )
    if value is not None and value.device != home:
        accumulates = len(args) > 3 and args[3]
        one_mask = len(indices) == 1 and indices[0].dtype in _MASKS
        if one_mask and value.numel() == 1 and value.device == HOST and not accumulates:
            # This becomes masked_fill_, which needs the mask itself on the device.
            if indices[0].device == HOST:
                machine.transfer(
                    operator.name, target._index, indices[0].nbytes, general.HOST_INDEX
                )
            return
        if value.dim() > 0:
            raise placement.mismatch(home, value.device)
        if home == HOST:
            _account(operator.name, value._payload, value, non_blocking=False)
        elif value.device == HOST:
            machine.transfer(operator.name, target._index, value.nbytes, general.SET_ELEMENT)
    if home == HOST:
        return
    for index in indices:
        is_mask = index.dtype in _MASKS
        if index.numel() == 0:
            continue
        if index.device == HOST:
            # A host mask is counted on the host, and its positions go up without blocking.
            machine.transfer(
                operator.name, target._index, index.nbytes, None if is_mask else general.HOST_INDEX
            )
        elif is_mask:
            machine.launch("nonzero", target._index, costs.kernel_time(index.nbytes))
            machine.drain(general.BOOLEAN_MASK, operator.name, target._index)
