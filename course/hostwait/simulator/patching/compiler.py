"""torch.compile: uses the real Dynamo for a call on host tensors, and runs other calls eagerly.

Dynamo traces with fake tensors, and autograd aborts the process if a fake tensor is on a device
that the build lacks. No kernels are generated, so no C compiler is needed.
"""

import dis
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial, wraps
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from hostwait.simulator import torch_private
from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor
from hostwait.simulator.ops.function_mode import CudaMode
from hostwait.trace import sites

_EAGER = "torch.compile ran eagerly. Compiled code launches fewer kernels."
_TRACED = "torch.compile traced a call on host tensors. Its work is not in the timeline."
_DEVICE_NAMES = {"cuda", "accelerator", "pin_memory", "hostwait", "device_work", "host_work"}
_MAX_SEARCHED = 20_000
_cond = torch.cond

# For each simulation that is on, a way to call a function with torch as it really is.
real_torch: list[Callable[..., Any]] = []


def compile(undo: ExitStack, real: Any, /, model: Any = None, **options: Any) -> Any:
    if model is None:
        return lambda model: torch.compile(model, **options)
    if machine.on:
        undo.enter_context(torch.compiler.set_stance("force_eager"))
    if options.get("backend") in (None, "inductor"):
        if not options.get("fullgraph"):  # Tracing would give this caller no information.
            machine.note(_EAGER)
            return real(model, **options)
        options = {**options, "backend": "eager", "mode": None, "options": None}
    compiled = real(model, **options)
    if compiled is model:
        return model
    if isinstance(compiled, torch.nn.Module):
        compiled.forward = _traced_on_the_host(compiled.forward, model)
        return compiled
    return _traced_on_the_host(compiled, model)


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    """torch.cond traces its branches even in eager mode, and then reads `pred` to choose one."""
    reachable = [pred, true_fn, false_fn, operands]
    if torch.compiler.is_compiling() or not _may_use_the_device(reachable):
        return _cond(pred, true_fn, false_fn, operands)
    return true_fn(*operands) if pred else false_fn(*operands)


def replacements(call_without: Callable[..., Any]) -> list[tuple[Any, Mapping[str, Any]]]:
    """Replacements for Dynamo's other entry points, if it has been imported."""
    dynamo: Any = sys.modules.get("torch._dynamo")
    if not hasattr(dynamo, "reset"):
        return []
    real = dynamo.explain

    def explain(function: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:  # The deprecated form of the call.
            return explain(function)(*args, **kwargs)
        return _traced_on_the_host(real(function), function)

    # Where `reset` finds a GPU, it imports what only a CUDA build has.
    return [(dynamo, {"explain": explain, "reset": partial(call_without, dynamo.reset)})]


def _traced_on_the_host(compiled: Callable[..., Any], model: Any) -> Callable[..., Any]:
    @wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not real_torch:
            return compiled(*args, **kwargs)
        modes = torch_private.get_current_function_mode_stack()
        if not any(isinstance(mode, CudaMode) for mode in modes):  # Inside a traced call.
            return compiled(*args, **kwargs)
        if torch.get_default_device().type == "cuda" or _may_use_the_device([model, args, kwargs]):
            machine.note(_EAGER)
            return compiled(*args, **kwargs)
        for trace in machine.traces:  # Unlike `machine.note`, this leaves later traces alone.
            if _TRACED not in trace.notes:
                trace.notes.append(_TRACED)
        with ExitStack() as undo:
            undo.callback(torch_private.set_function_modes, modes)
            others = [mode for mode in modes if not isinstance(mode, CudaMode)]
            torch_private.set_function_modes(others)
            if torch_private.compiler_stance() == "force_eager":
                undo.enter_context(torch.compiler.set_stance("default"))
            return real_torch[-1](compiled, *args, **kwargs)

    return call


def _may_use_the_device(start: object) -> bool:
    """Whether the call can reach a device tensor or a device's name. True if it is unknown."""
    pending, seen = [start], {}
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, str | torch.device):
            if str(value).partition(":")[0] in _DEVICE_NAMES:
                return True
        elif isinstance(value, DeviceTensor) or len(seen) > _MAX_SEARCHED:
            return True
        else:
            pending += _within(value)
    return False


def _within(value: Any) -> Iterator[object]:
    if isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, FunctionType):
        yield from _used_by(value)
    elif isinstance(value, type | ModuleType):
        home = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        name, file = getattr(home, "__name__", ""), getattr(home, "__file__", None) or ""
        if name == "__main__" or not (name in sys.builtin_module_names or sites.is_library(file)):
            yield from (part for name, part in vars(value).items() if name != "__builtins__")
            yield from getattr(value, "__bases__", ())
    elif not isinstance(value, torch.Tensor):
        yield from (getattr(value, "__dict__", None), type(value))


def _used_by(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    codes = [] if sites.is_library(function.__code__.co_filename) else [function.__code__]
    yield from (function.__defaults__, function.__kwdefaults__)
    for code in codes:
        codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
        yield from (*code.co_consts, *code.co_names)
        loads = (step for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
        yield from (function.__globals__.get(step.argval) for step in loads)
