"""Runs arithmetic straight on the payloads: the way down through C++ and back doubles its cost.

It serves calls that are one kernel and never wait, when neither autograd nor a mode has to see
them. Each kind of call takes the long way once, which raises whatever CUDA would raise for it.
"""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import is_grad_enabled
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.utils.data import get_worker_info

from hostwait.simulator.core.device_names import HOST, index_of
from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor, regions, wrap
from hostwait.simulator.cuda import generators
from hostwait.simulator.findings import detector
from hostwait.simulator.ops import operators
from hostwait.simulator.torch_private import (
    TensorBase,
    are_functorch_transforms_active,
    is_any_autocast_enabled,
    is_tracing,
    len_torch_dispatch_stack,
    len_torch_function_stack,
)
from hostwait.trace import costs, sites

_ELEMENTWISE = [
    *("add", "sub", "mul", "div", "pow", "neg", "abs", "sqrt", "rsqrt", "exp", "log", "lerp"),
    *("addcmul", "addcdiv", "relu", "tanh", "sigmoid", "eq", "ne", "lt", "le", "gt", "ge"),
]
_OTHERS = ["sum", "mean", "amax", "amin", "argmax", "argmin", "maximum", "minimum", "mm", "bmm"]
_NUMBERS = {int, float, bool}


class _Route(NamedTuple):
    op: str
    in_place: bool
    flops: costs.Flops | None


def _routes() -> dict[Any, _Route]:
    ops = {name: name for name in (*_ELEMENTWISE, *(f"{op}_" for op in _ELEMENTWISE), *_OTHERS)}
    ops |= {"matmul": "mm", "__matmul__": "mm"}  # For two matrices.
    return {
        getattr(owner, name): _Route(op, op.endswith("_"), costs.FLOPS.get(op))
        for name, op in ops.items()
        for owner in (torch, torch.Tensor, TensorBase)
        if hasattr(owner, name)
    }


ROUTES = _routes()
FACTORIES = {torch.zeros, torch.ones, torch.rand, torch.randn}
_MOST_ELEMENTS = 2**20  # A larger request is first checked against the device's size.
_is_plain: dict[tuple, bool] = {}  # By function, and the kinds of its arguments.


def run(func: Any, args: Sequence[Any]) -> Any:
    """The result of a function in `ROUTES`, or None if the call has to take the long way."""
    key, values, inputs, moved, grad = [func], [], [], 0, is_grad_enabled()
    for arg in args:
        kind = type(arg)
        if kind is DeviceTensor:
            if grad and arg.requires_grad:
                return None
            index = arg._index
            inputs.append(arg)
            arg = arg._payload
            moved += arg.nbytes
            key += index, arg.dtype, arg.ndim
        elif kind in _NUMBERS:
            key.append(kind)
        else:
            return None
        values.append(arg)
    if not inputs or _is_observed():
        return None
    is_plain = _is_plain.get(tuple(key))
    if not is_plain:
        return _learn(tuple(key), inputs, func, args) if is_plain is None else None

    op, in_place, flops = ROUTES[func]
    value, site = func(*values), sites.here(sys._getframe(2))
    if in_place:
        result = args[0]
        if not result.is_inference():
            increment_version(result)
    else:
        result = wrap(value, index, None, site)
        moved += value.nbytes
    if flops is None:
        cost = costs.kernel_time(moved)
    else:
        cost = costs.kernel_time(moved, flops(values, value), value.itemsize)
    machine.launch(op, index, cost, False, regions(inputs), regions((result,)), site)
    return result


def make(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The same for a function in `FACTORIES`, if it is given only a small size and a device."""
    index = index_of(kwargs.get("device"))
    size = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
    if index is None or len(kwargs) > 1 or _is_observed() or get_worker_info() is not None:
        return None
    if not all(type(length) is int for length in size) or not 0 < prod(size) < _MOST_ELEMENTS:
        return None
    value, site = generators.drawing(func, *args, device=HOST), sites.here(sys._getframe(2))
    result, cost = wrap(value, index, None, site), costs.kernel_time(value.nbytes)
    machine.launch(func.__name__, index, cost, False, (), regions((result,)), site)
    return result


def _is_observed() -> bool:
    return (
        detector.data.has_written
        or machine.capture is not None
        or len_torch_dispatch_stack()
        or len_torch_function_stack()
        or is_any_autocast_enabled()
        or are_functorch_transforms_active()
        or is_tracing()
        or forward_ad._current_level >= 0
    )


def _learn(key: tuple, inputs: list[DeviceTensor], func: Any, args: Any) -> Any:
    before, op = machine.requests, ROUTES[func].op
    result = func(*args)
    _is_plain[key] = (
        machine.requests == before + 1
        and type(args[0]) is DeviceTensor
        and not any(tensor.is_complex() for tensor in inputs)
        and (op != "mm" or all(tensor.ndim == 2 for tensor in inputs))
        and _never_waits(op)
    )
    return result


@cache
def _never_waits(op: str) -> bool:
    packet = getattr(torch.ops.aten, op)
    forms = (getattr(packet, form) for form in packet.overloads())
    found = (rule for form in forms for rule in operators.rules_for(form))
    return all(rule.kind is None and not rule.unknown for rule in found)
