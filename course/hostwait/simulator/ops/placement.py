"""CUDA's checks that an operator's tensors are on one device, with CUDA's messages."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hostwait.simulator.core.tensor import DeviceTensor
from hostwait.simulator.ops.operators import Operator
from hostwait.tensors import tensors_in

_UNCHECKED = {"fill", "fill_", "is_same_size", "is_set_to", "resize_as_"}
_SAME_DEVICE = "Expected all tensors to be on the same device, but "


def mismatch(first: torch.device, second: torch.device) -> RuntimeError:
    return RuntimeError(f"{_SAME_DEVICE}found at least two devices, {first} and {second}!")


def check(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raises unless CUDA would accept this mixture of devices."""
    arguments = operator.bind(args, kwargs)
    if operator.name in _UNCHECKED:
        return
    if operator.name == "convolution":
        _check_convolution(arguments["input"], arguments["weight"])
    if operator.name.startswith("_foreach_"):
        # These fall back to one call for each position, so only each position must agree.
        for position in range(len(args[0])):
            row = {
                name: value[position] if isinstance(value, list) else value
                for name, value in arguments.items()
            }
            _check_together(operator, row)
    else:
        _check_together(operator, arguments)


def _check_together(operator: Operator, arguments: Mapping[str, Any]) -> None:
    written = {name for _, name in operator.written}
    common = None
    named = ((name, tensor) for name, value in arguments.items() for tensor in tensors_in([value]))
    for name, tensor in named:
        if not isinstance(tensor, DeviceTensor) and (
            name in operator.host_arguments
            or (operator.takes_host_scalars and tensor.dim() == 0 and name not in written)
        ):
            continue
        if common is None:
            common = tensor.device
        elif tensor.device != common:
            if operator.takes_host_scalars:
                raise mismatch(*sorted([common, tensor.device], key=lambda d: d.type == "cpu"))
            raise RuntimeError(
                f"{_SAME_DEVICE}got {name} is on {tensor.device}, different from other tensors on "
                f"{common} (when checking argument in method wrapper_CUDA_{operator.name})"
            )


def _check_convolution(source: torch.Tensor, weight: torch.Tensor) -> None:
    if source.is_cuda != weight.is_cuda:
        raise RuntimeError(
            f"Input type ({source.type()}) and weight type ({weight.type()}) should be the same"
        )


def check_gradients(outputs: Sequence[Any], gradients: Sequence[Any]) -> None:
    """Autograd makes this check itself, except for tensor subclasses."""
    for position, (output, gradient) in enumerate(zip(outputs, gradients, strict=False)):
        both = isinstance(output, torch.Tensor) and isinstance(gradient, torch.Tensor)
        if both and gradient.dim() > 0 and gradient.device != output.device:
            raise RuntimeError(
                f"invalid gradient at index {position} - "
                f"expected device {output.device} but got {gradient.device}"
            )
