"""Saves the host's RAM when a large model is built there before it moves to the device.

Large weights become placeholders on the device anyway. So past a budget, the writes that would
initialise, load or convert them are skipped, and their pages are never touched.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook

from hostwait.hollow import torch_private
from hostwait.hollow.recording.machine import machine
from hostwait.hollow.values import shadow_memory
from hostwait.hollow.values.kernels import Kernel, override, with_wrapped_numbers
from hostwait.tensors import tensors_in

BUDGET = 256 << 20  # Bytes of large parameters on the host that are really initialised.
_WRITERS = (
    *("copy_.default", "normal_.default", "uniform_.default", "fill_.Scalar", "zero_.default"),
    *("erfinv_.default", "clamp_.default", "mul_.Tensor", "add_.Tensor", "div_.Tensor"),
)
_READERS = ("mm", "addmm", "bmm", "index_select", "convolution")  # A forward pass has one.
_EXACT = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def install() -> None:
    seen = 0

    def registered(module: Any, name: str, parameter: Tensor | None) -> None:
        nonlocal seen
        if torch.compiler.is_compiling():
            return
        if type(parameter) is not torch.nn.Parameter or not parameter.is_cpu:
            return
        if shadow_memory.is_small(parameter) or parameter.layout is not torch.strided:
            return
        before, seen = seen, seen + parameter.nbytes
        if before <= BUDGET < seen:  # Wrap only when needed: it slows these operators down.
            for writer in _WRITERS:
                packet, overload = writer.split(".")
                override(getattr(getattr(torch.ops.aten, packet), overload), "CPU", _skipping)
            for reader in _READERS:
                override(getattr(torch.ops.aten, reader).default, "CPU", _reporting)
        if seen > BUDGET:
            shadow_memory.mark_host_placeholder(parameter)

    torch_private.hide_from_compiler(registered)
    register_module_parameter_registration_hook(registered)


def _skipping(op: Any, original: Kernel) -> Kernel:
    is_copy = op is torch.ops.aten.copy_.default
    indices = [1] if op.name().endswith(".Tensor") else []

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        target = args[0]
        with torch_private.DisableTorchFunction():
            if is_copy and type(args[1]) in _EXACT:  # Wrapping a number would call copy_ again.
                number = torch.tensor(
                    args[1], dtype=_EXACT[type(args[1])], device=shadow_memory.HOST
                )
                args = (target, number, *args[2:])
            if shadow_memory.is_small(target):
                return original(keys, *with_wrapped_numbers(args, indices), **kwargs)
            if is_copy and shadow_memory.is_host_placeholder(args[1]):
                shadow_memory.mark_host_placeholder(target)
            if not shadow_memory.is_host_placeholder(target):
                return original(keys, *with_wrapped_numbers(args, indices), **kwargs)
            storage = target.untyped_storage()
            if storage.resizable() and storage.nbytes() == target.nbytes:  # Never a mapped file.
                machine.runtime.clear(storage.data_ptr(), storage.nbytes())
        machine.notify("skipped_weight_init")
        return target

    return kernel


def _reporting(op: Any, original: Kernel) -> Kernel:
    """What the host computes from weights that were skipped is a placeholder too."""

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with torch_private.DisableTorchFunction():
            if any(map(shadow_memory.is_host_placeholder, tensors_in(args))):
                machine.notify("read_placeholder", None)
            return original(keys, *args, **kwargs)

    return kernel
