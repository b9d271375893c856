"""Wraps every CUDA kernel in the dispatcher, to name its launches and give its results values.

A dispatch mode would be simpler, but any mode changes the path that some operators take, and with
it their waits. These wrappers sit below all that, where torch has already chosen.
"""

import threading
import warnings
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunction

from hostwait.hollow.driver.runtime import ATEN_NAMES
from hostwait.hollow.recording.machine import OperatorCall, machine
from hostwait.hollow.values import shadow_memory, substitutes
from hostwait.hollow.values.evaluation import Evaluation, disable_modes
from hostwait.hollow.values.operators import OperatorSchema

Kernel = Callable[..., Any]

_UNWRAPPED = {
    *("aten::set_", "aten::record_stream", "aten::is_set_to", "aten::_efficientzerotensor"),
    # pow(2, x) hands this a wrapped number on the device, which Python cannot receive.
    "aten::pow.Tensor_Tensor_out",
}
# These do the same, to operators that are too common to leave unwrapped. So we make the tensor for
# them: of the argument at this place, for this overload.
_NUMBER_ON_DEVICE = {
    "aten::isin.Scalar_Tensor": (0, "Tensor_Tensor"),
    "aten::isin.Scalar_Tensor_out": (0, "Tensor_Tensor_out"),
    "aten::searchsorted.Scalar": (1, "Tensor"),
    "aten::searchsorted.Scalar_out": (1, "Tensor_out"),
    "aten::bucketize.Scalar": (0, "Tensor"),
}
_ALLOCATING = {"empty", "empty_strided", "resize_"}
_NUMBERS = {bool, int, float, complex}
_libraries: dict[str, torch.library.Library] = {}
_wrapped: set[str] = set()


def install() -> None:
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            base = name.partition(".")[0]
            ATEN_NAMES[name[6:].replace(".", "_")] = ATEN_NAMES[base[6:]] = base
    wrap_new_kernels()
    load = torch._ops._Ops.load_library

    def load_library(ops: Any, path: str) -> None:
        load(ops, path)
        wrap_new_kernels()

    torch._ops._Ops.load_library = load_library  # type: ignore[method-assign]
    hide_from_compiler(machine.on_stall)
    for kind in (torch.cuda.Event, torch.cuda.Stream):
        _as_a_placeholder(kind, "query")  # Work is done the moment it is queued.
    _as_one_call(torch._tensor_str, "_str", "print")
    _as_one_call(torch._C, "_cuda_emptyCache", "empty_cache")
    _as_one_call(torch._C, "_accelerator_emptyCache", "empty_cache")


def _as_one_call(module: Any, function: str, name: str) -> None:
    original = getattr(module, function)

    def call(*args: Any, **kwargs: Any) -> Any:
        with machine.calling(name):
            return original(*args, **kwargs)

    hide_from_compiler(call)
    setattr(module, function, call)


def _as_a_placeholder(owner: Any, method: str) -> None:
    original = getattr(owner, method)

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        machine.tell("read_placeholder", None)
        return original(*args, **kwargs)

    hide_from_compiler(call)
    setattr(owner, method, call)


def wrap_new_kernels() -> None:
    names = {
        *torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"),
        *substitutes.COMPOSITES,
    }
    with warnings.catch_warnings(action="ignore"):  # That a kernel is overridden.
        for name in sorted(names - _wrapped):
            _wrapped.add(name)
            space, _, rest = name.partition("::")
            base, _, overload = rest.partition(".")
            if "c10d" in space or not _UNWRAPPED.isdisjoint((name, f"{space}::{base}")):
                continue
            op = getattr(getattr(getattr(torch.ops, space), base), overload or "default")
            if not op.is_view:
                override(op, "CUDA", _wrapper)


def override(op: Any, key: str, make: Callable[[Any, Kernel], Kernel]) -> None:
    """Replaces a kernel with what `make` makes of the operator and that kernel."""
    if op.namespace not in _libraries:
        _libraries[op.namespace] = torch.library.Library(op.namespace, "IMPL")
    kernel = make(op, torch.library.get_kernel(op, key).call_boxed)
    hide_from_compiler(kernel)
    _libraries[op.namespace].impl(op, kernel, key, with_keyset=True, allow_override=True)


def hide_from_compiler(function: Any) -> None:
    """torch.compile traces any Python frame that starts beneath it, unless it is told not to."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _wrapper(op: Any, original: Kernel) -> Kernel:
    operator = OperatorSchema(op)
    if op.name() in _NUMBER_ON_DEVICE:
        original = partial(_with_number_on_device, op)
    name, places = operator.name, operator.tensor_places
    threads, pending, drain = machine.threads, machine.runtime.pending, machine.drain

    def allocating(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with DisableTorchFunction():
            if pending.value:
                drain()
            old = shadow_memory.block_of(args[0]) if name == "resize_" else None
            try:
                result = original(keys, *args, **kwargs)
            finally:
                drain()
            if old and old.twin is not None:
                with disable_modes():
                    shadow_memory.move(old, result)
        return result

    def computing(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if pending.value:
            drain()
        thread = threads[threading.get_ident()]
        outer = thread.call
        call = thread.call = OperatorCall(name, outer)
        try:
            with DisableTorchFunction():
                args = with_wrapped_numbers(args, places)
                evaluation = call.evaluation = Evaluation(operator, args, kwargs, call)
                call.is_true = evaluation.is_true
                result = original(keys, *args, **kwargs)
                if pending.value:
                    call.duration = operator.duration(args, evaluation.sources, result)
                    drain()
                return evaluation.finish(operator, args, kwargs, result)
        finally:
            try:
                drain()
            finally:
                thread.call, call.evaluation = outer, None
                if operator.counts:
                    machine.runtime.answer(0)

    return allocating if name in _ALLOCATING else computing


def _with_number_on_device(op: Any, keys: Any, *args: Any, **kwargs: Any) -> Tensor:
    place, overload = _NUMBER_ON_DEVICE[op.name()]
    pair, other = list(args), args[1 - place]
    dtype = torch.result_type(args[place], other)
    pair[place] = torch.scalar_tensor(args[place], dtype=dtype, device=other.device)
    return getattr(op.overloadpacket, overload)(*pair, **kwargs)


def with_wrapped_numbers(args: tuple[Any, ...], places: list[int]) -> Any:
    """In `x * 2` the 2 is a tensor flagged for type promotion, but Python gets a bare number."""
    for place in places:
        if place < len(args) and type(args[place]) in _NUMBERS:
            number = args[place]
            wrapped = _wrapped_number(number, repr(number))  # 0.0 equals -0.0, and 1 equals True.
            args = (*args[:place], wrapped, *args[place + 1 :])
    return args


@lru_cache(maxsize=256)
def _wrapped_number(number: complex, spelling: str) -> Tensor:
    # The only way to such a tensor from Python is to ask autograd what it saved.
    nothing = torch._C.DispatchKeySet(torch._C.DispatchKey.Undefined)
    with (
        torch._C._InferenceMode(False),
        torch._C._ForceDispatchKeyGuard(nothing.add(torch._C.DispatchKey.BackendSelect), nothing),
        torch.enable_grad(),
    ):
        product: Any = torch.ones((), device=shadow_memory.HOST, requires_grad=True) * number
        return product.grad_fn._saved_other
