"""Every private name of torch that the hollow runtime uses. Check it first for a new torch."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist

_core: Any = torch._C
_Key = _core.DispatchKey
_BACKEND_SELECT = _core.DispatchKeySet(_Key.BackendSelect)
_AUTOGRAD = _core.DispatchKeySet(_Key.AutogradFunctionality).add(_Key.ADInplaceOrView)
_MODES = _AUTOGRAD.add(_Key.AutocastCPU).add(_Key.AutocastCUDA)

DisableTorchFunction = _core.DisableTorchFunction
FileWriter = _core.PyTorchFileWriter
all_op_names = _core._dispatch_get_all_op_names
ops_registered_for = _core._dispatch_get_registrations_for_dispatch_key
has_kernel_for = _core._dispatch_has_computed_kernel_for_dispatch_key
current_device = _core._cuda_getDevice
set_conj, set_neg = _core._set_conj, _core._set_neg

# Attributes that are replaced, each as its owner and its name.
FILE_WRITER = _core, "PyTorchFileWriter"
LOAD_LIBRARY = torch._ops._Ops, "load_library"
TENSOR_TO_TEXT = torch._tensor_str, "_str"
EMPTY_CACHE = (_core, "_cuda_emptyCache"), (_core, "_accelerator_emptyCache")
RUN_BACKWARD = torch.autograd, "_engine_run_backward"
NEW_PROCESS_GROUP = dist.distributed_c10d, "_new_process_group_helper"
CREATE_STORE = import_module("torch.distributed.rendezvous"), "_create_c10d_store"

FAKE_BACKEND_MODULE = "torch.testing._internal.distributed.fake_pg"
INDUCTOR_KERNELS_MODULE = "torch._inductor.runtime.triton_heuristics"
# Functions that run only while compiling, tuning or capturing. () means the whole module.
COMPILER_FUNCTIONS = {
    "torch._dynamo.convert_frame": ("_compile",),
    "torch._inductor.compile_fx": ("compile_fx_inner", "cudagraphify_impl"),
    "torch._inductor.cudagraph_trees": ("__init__", "run_eager", "record_function"),
    "torch._inductor.runtime.benchmarking": (),
    INDUCTOR_KERNELS_MODULE: ("precompile", "autotune_to_one_config", "bench"),
    "triton.runtime.autotuner": ("_bench",),
}


def hide_from_compiler(function: Any) -> None:
    """Stops torch.compile from tracing `function`, and what it calls, when C code calls it."""
    frames = _core._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def patch(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function of `owner` with `wrapper`, which gets the original as first argument."""
    original = getattr(owner, name)

    @wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    hide_from_compiler(patched)
    setattr(owner, name, patched)


def disable_modes() -> Any:
    """A context in which autograd, autocast, tracers and modes do not see our own operators."""
    return _core._ForceDispatchKeyGuard(_BACKEND_SELECT, _MODES)


def wrapped_number(number: complex) -> torch.Tensor:
    """Returns the tensor that torch makes of the 2 in `x * 2`. Only autograd shows it to Python."""
    keys = _core._ForceDispatchKeyGuard(_BACKEND_SELECT, _core.DispatchKeySet(_Key.Undefined))
    with _core._InferenceMode(False), keys, torch.enable_grad():
        product: Any = torch.ones((), device="cpu", requires_grad=True) * number
        return product.grad_fn._saved_other


def is_in_backward() -> bool:
    return _core._current_graph_task_id() >= 0


def schema_and_function(op: Any) -> tuple[Any, Callable[..., Any]]:
    return op._schema, op._op


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    return import_module("torch._decomp").decomposition_table.get(op)


def parameters_and_buffers(module: Any) -> list[Any]:
    return [*module._parameters.values(), *module._buffers.values()]


def is_coalescing(group: Any) -> bool:
    return group in dist.distributed_c10d._world.pg_coalesce_state


def compile_counts() -> Counter[object]:
    """How often Dynamo has begun to compile each function."""
    dynamo = sys.modules.get("torch._dynamo.convert_frame")
    return Counter(getattr(dynamo, "FRAME_COMPILE_COUNTER", ()))
