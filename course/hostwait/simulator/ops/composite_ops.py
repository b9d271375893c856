"""Adds the waits and checks that PyTorch's C++ skips for a tensor subclass such as ours."""

from typing import Any

import torch
from torch import Tensor

from hostwait.rules import Rule, composite
from hostwait.simulator import torch_private
from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor, unobserved

_MEAN = torch_private.reduction_number("mean")


def _wait_in_backward(result: Any, rule: Rule, op: str) -> None:
    index = result._index  # The hook must not hold the result, which holds the hook.
    result.grad_fn.register_prehook(lambda _: machine.wait_for_stream(rule, op, index))


def cross_entropy(func: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    loss = func(*args, **kwargs)
    if isinstance(loss, DeviceTensor) and len(args) == 6:
        _, target, weight, reduction, _, smoothing = args
        is_weighted_mean = weight is not None and reduction == _MEAN
        if smoothing > 0 and is_weighted_mean and target.dtype == torch.int64:
            rule = composite.WEIGHTED_LABEL_SMOOTHING
            machine.wait_for_stream(rule, "cross_entropy", loss._index)
    return loss


def product(func: Any, /, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result = func(input, *args, **kwargs)
    if isinstance(result, DeviceTensor) and result.grad_fn is not None and input.dim() > 0:
        op = f"{func.__name__.rstrip('_')}_backward"
        if op == "prod_backward" or input.size(args[0] if args else kwargs["dim"]) > 1:
            _wait_in_backward(result, composite.PRODUCT_BACKWARD, op)
    return result


def vander(func: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    result = func(*args, **kwargs)  # A column of ones, and then a cumprod.
    if isinstance(result, DeviceTensor) and result.grad_fn is not None and result.size(-1) > 2:
        _wait_in_backward(result, composite.PRODUCT_BACKWARD, "cumprod_backward")
    return result


def masked_fill(func: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    result, value = func(*args, **kwargs), args[2] if len(args) > 2 else kwargs.get("value")
    needs_grad = getattr(value, "requires_grad", False)
    if needs_grad and isinstance(result, DeviceTensor) and result.grad_fn is not None:
        _wait_in_backward(result, composite.FILL_VALUE_BACKWARD, "masked_fill_backward")
    return result


def decompose(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    _, vectors = result = func(*args, **kwargs)
    if not (isinstance(vectors, DeviceTensor) and vectors.is_complex() and vectors.grad_fn):
        return result
    index, op, values = vectors._index, f"{func.__name__}_backward", vectors._payload

    def check_phases(grads: Any) -> None:
        if grads[1] is None:
            return
        machine.wait_for_stream(composite.PHASE_BACKWARD, op, index)
        with unobserved():
            # How fast the loss changes as each vector turns in the complex plane.
            turns = torch.linalg.vecdot(values, grads[1]._payload, dim=-2).imag
            if (turns.abs() > 1e-2).any():
                raise RuntimeError(
                    f"{op}: Eigenvectors are specified up to multiplication by e^{{i phi}}. "
                    "The specified loss function depends on this phase, so it is ill-defined."
                )

    vectors.grad_fn.register_prehook(check_phases)
    return result
