"""The TorchFunctionMode that sees each torch call first, and maps "cuda" to the backing device."""

import re
from collections.abc import Sequence
from threading import get_ident
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hostwait.simulator.core.device_names import not_simulated, to_backing_device
from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor, pin
from hostwait.simulator.cuda import generators
from hostwait.simulator.findings import detector, pinned
from hostwait.simulator.ops.special_calls import HANDLERS
from hostwait.simulator.torch_private import TensorBase, boolean_dispatched
from hostwait.trace import costs

_PLAIN = {Tensor, DeviceTensor, torch.nn.Parameter}
_OVERRIDE_TESTS = {f"has_torch_function{suffix}" for suffix in ("", "_unary", "_variadic")}
_READS = {
    getattr(TensorBase, name) for name in ("item", "tolist", "__bool__", "__float__", "__int__")
}
_bodies: dict[FunctionType, FunctionType | None] = {}


class CudaMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if kwargs is None:
            kwargs = {}
        if not machine.on:  # A thread can outlive the block that it was started in.
            return func(*args, **kwargs)
        before = machine.requests
        handler = HANDLERS.get(func)
        generator = kwargs.get("generator") if kwargs else None
        if kwargs:
            if type(generator) is generators.DefaultGenerator:
                kwargs = {**kwargs, "generator": None}
            if kwargs.get("device") is not None:
                kwargs = {**kwargs, "device": to_backing_device(kwargs["device"])}
            if kwargs.get("pin_memory"):
                handler = _make_pinned
        try:
            if handler is not None:
                result = handler(func, *args, **kwargs)
            elif type(func) is FunctionType and (body := _body_of(func, types)):
                with self:
                    return body(*args, **kwargs)
            else:
                result = func(*args, **kwargs)
        except (RuntimeError, TypeError) as error:
            _hide_backing_device(error)
            raise
        if generator is not None and isinstance(result, Tensor):
            generators.check(generator, result.device.type)
        if type(result) is Tensor and machine.requests == before:
            _log_host_op(func, args, result)
        elif func in _READS and type(args[0]) is not DeviceTensor:
            _count_host_op()
        if detector.data.marks:
            detector.data.called(getattr(func, "__name__", ""), args, kwargs, result)
        if detector.retention.results is not None:
            detector.retention.results.add(result)
        # Also after a wait, so that a report can tell whether that wait prevents a race.
        if machine.races.has_used_pinned:
            pinned.called(getattr(func, "__name__", ""), args, kwargs, result)
        return result


def _log_host_op(func: Any, args: Sequence[Any], result: Tensor) -> None:
    """Logs the host time that an operator on host tensors takes."""
    name = getattr(func, "__name__", "")
    if name in ("__get__", "detach") or (args and result is args[0] and not name.endswith("_")):
        return
    if get_ident() == machine.host_thread:  # A background thread takes no host time.
        cost = costs.DISPATCH
        if result.layout == torch.strided and result._base is None and "empty" not in name:
            cost += costs.round_time(result.numel() * result.itemsize / costs.HOST_BYTES)
        machine.spend(cost)
        _count_host_op()


def _count_host_op() -> None:
    for trace in machine.traces:
        trace.host_ops += 1


def _hide_backing_device(error: Exception) -> None:
    """Rewrites an error from C++ to name CUDA in place of the backing device."""
    message = error.args[0] if len(error.args) == 1 else None
    if not isinstance(message, str):
        return
    if re.search(
        r"'(Sparse\w*|Quantized|NestedTensor)Lazy' backend|new_compressed_tensor", message
    ):
        raise not_simulated("sparse, quantized or nested tensors") from None
    message = re.sub(
        r"\b(?:Lazy|torch\.lazy\.)([A-Z]\w+?)(?:Type|Tensor)\b", r"torch.cuda.\1Tensor", message
    )
    error.args = (re.sub(r"\blazy(?=:\d|['!,)]|\.?$)", "cuda", message),)


class _WithoutOverrides(dict):
    """A module's globals, in which `has_torch_function` and its variants always return False."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(dict.fromkeys(_OVERRIDE_TESTS, lambda *args: False))
        self.update({name: value for name, value in real.items() if name.startswith("__")})
        self.real = real

    def __missing__(self, name: str) -> Any:
        return self.real[name]


def _body_of(func: FunctionType, types: Sequence[type]) -> FunctionType | None:
    """A copy of one of torch's Python functions that skips its `__torch_function__` check.

    torch turns a mode off while the mode handles a call. But these functions pass `device=x.device`
    on, and backward() runs hooks and checkpoints, so the mode must be on inside them.
    """
    if not _PLAIN.issuperset(types):
        return None
    if func not in _bodies:
        _bodies[func] = _copy_without_overrides(func)
    return _bodies[func]


def _copy_without_overrides(func: Any) -> FunctionType | None:
    if func.__module__ == "torch.nn.functional" and func in boolean_dispatched:
        # The branch reports the dispatching function to the mode, and never itself.
        func = boolean_dispatched[func]["if_false"]
    # A method that wraps the C++ method of the same name would recurse without end.
    wraps_base = func.__module__ == "torch._tensor" and hasattr(TensorBase, func.__name__)
    if wraps_base or not _OVERRIDE_TESTS.intersection(func.__code__.co_names, func.__globals__):
        return None
    scope = _WithoutOverrides(func.__globals__)
    body = FunctionType(func.__code__, scope, None, func.__defaults__, func.__closure__)
    body.__kwdefaults__ = func.__kwdefaults__
    return body


def _make_pinned(func: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    tensor = func(*args, **{**kwargs, "pin_memory": False})
    if isinstance(tensor, DeviceTensor):
        raise RuntimeError("Only dense CPU tensors can be pinned")
    return pin(tensor)
