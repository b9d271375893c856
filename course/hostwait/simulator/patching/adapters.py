"""Replacements for the parts of torch's Python that cannot work on a simulated device as is."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedTensorMixin  # type: ignore[attr-defined]

from hostwait.simulator import torch_private
from hostwait.simulator.core.device_names import BACKING_DEVICES, CUDA_DEVICES, not_simulated
from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor
from hostwait.simulator.distributed import gloo
from hostwait.simulator.findings import detector
from hostwait.simulator.ops import autocast, backward, placement
from hostwait.simulator.ops.function_mode import CudaMode
from hostwait.simulator.torch_private import tree_map_only
from hostwait.trace.profiler import without_python_stacks

_join_group: Any = getattr(torch.distributed, "init_process_group", None)
_make_host_subclass = torch_private.make_subclass
_materialize_on_host = UninitializedTensorMixin.materialize
_push_hooks = torch_private.push_saved_tensors_default_hooks
_run_backward = torch_private.engine_run_backward
_Profile = torch.autograd.profiler.profile
_start_profile = _Profile.__init__


def _watch_backward(
    outputs: Any, gradients: Any, retain_graph: bool, create_graph: bool, *args: Any, **kwargs: Any
) -> Any:
    placement.check_gradients(outputs, gradients)
    with torch_private.DisableTorchFunction():
        # autograd.grad ends no step, and a graph to be differentiated again is kept on purpose.
        nodes = detector.before_backward(outputs, kwargs["accumulate_grad"] and not create_graph)
    with backward.on_forward_streams(outputs, nodes):
        return _run_backward(outputs, gradients, retain_graph, create_graph, *args, **kwargs)


def _forward_on_one_device(parallel: nn.DataParallel, *args: Any, **kwargs: Any) -> Any:
    machine.note("DataParallel ran on its first device alone.")
    if len(parallel.device_ids) > 1:
        machine.report_unknown("DataParallel on several devices")
    args, kwargs = tree_map_only(
        Tensor, lambda x: x.to(parallel.src_device_obj, non_blocking=True), (args, kwargs)
    )
    return parallel.module(*args, **kwargs)


def _group_by_cuda_device(*args: Any, **kwargs: Any) -> dict[Any, Any]:
    # Gradient clipping takes its foreach path only for a group whose device it knows.
    return {
        (CUDA_DEVICES[device.index] if device in BACKING_DEVICES else device, dtype): group
        for (device, dtype), group in torch_private.group_tensors(*args, **kwargs).items()
    }


def _refuse_nccl(backend: Any = None, *args: Any, **kwargs: Any) -> None:
    # torch would first wait half an hour for the other processes, and ignore Ctrl+C.
    if "nccl" in str(backend).lower():
        raise not_simulated("NCCL", "Train in one process on one GPU, such as with devices=1.")
    _join_group(backend, *args, **kwargs)


def _make_subclass(cls: Any, data: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if not isinstance(data, DeviceTensor):
        return _make_host_subclass(cls, data, *args, **kwargs)
    if not issubclass(cls, UninitializedTensorMixin):
        raise not_simulated(f"tensor subclasses such as {cls.__name__}")
    waiting = _make_host_subclass(cls, data.cpu(), *args, **kwargs)
    waiting.data = data
    return waiting


def _materialize(tensor: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
    """A lazy module's parameter stays on the host until it has a shape, and then moves."""
    home, destination = tensor.data.device, vars(tensor).pop("_destination", None)
    _materialize_on_host(tensor, shape, "cpu", dtype)
    tensor.data = torch.empty_like(tensor, device=device or destination or home)


def _convert_script_module(module: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    # TorchScript holds parameters in C++, so it must be handed the moved ones.
    overwrites = torch.__future__.get_overwrite_module_params_on_conversion()
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    try:
        return nn.Module._apply(module, *args, **kwargs)
    finally:
        torch.__future__.set_overwrite_module_params_on_conversion(overwrites)


def _push_hooks_that_see_cuda(pack: Any, unpack: Any) -> None:
    def pack_with_mode(tensor: Tensor) -> Any:
        with CudaMode():  # It runs inside an operator, where the mode is off.
            return pack(tensor)

    _push_hooks(pack_with_mode, unpack)


def _profile_the_host(profile: Any, *args: Any, **kwargs: Any) -> None:
    if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
        machine.note("torch.profiler saw only the CPU, at work on the simulation.")
        kwargs.update(use_device=None, use_cpu=True)
    _start_profile(profile, *args, **kwargs)


REPLACEMENTS: list[tuple[Any, dict[str, Any]]] = [
    (torch, {"clear_autocast_cache": autocast.clear_cache}),
    (torch_private.core, {"_group_tensors_by_device_and_dtype": _group_by_cuda_device}),
    (nn.DataParallel, {"forward": _forward_on_one_device}),
    (nn.RNNBase, {"flatten_parameters": lambda self: None}),  # There is no cuDNN buffer to fill.
    (Tensor, {"_make_subclass": staticmethod(_make_subclass)}),
    (UninitializedTensorMixin, {"materialize": _materialize}),
    (torch.distributed, {"init_process_group": _refuse_nccl}),
    (torch.distributed.Work, gloo.WORK),
    (torch.jit.ScriptModule, {"_apply": _convert_script_module}),
    (torch.autograd, {"_engine_run_backward": _watch_backward}),
    (torch_private.autograd, {"_push_saved_tensors_default_hooks": _push_hooks_that_see_cuda}),
    (_Profile, {"__init__": _profile_the_host, "config": without_python_stacks(_Profile.config)}),
]
