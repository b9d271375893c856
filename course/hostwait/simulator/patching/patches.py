"""Applies all of the simulator's patches to torch, and reverts them when it is turned off."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import torch
from torch.autograd.profiler import record_function
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import get_worker_info

from hostwait.simulator import torch_private
from hostwait.simulator.core import storage
from hostwait.simulator.core.device_names import index_of, not_simulated, to_backing_device
from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor
from hostwait.simulator.cuda import api, generators, legacy, streams, unsupported
from hostwait.simulator.ops import autocast
from hostwait.simulator.ops.dispatch import dispatch
from hostwait.simulator.ops.function_mode import CudaMode
from hostwait.simulator.ops.operators import is_composite, registered_for
from hostwait.simulator.patching import adapters, compiler
from hostwait.simulator.torch_private import DeviceContext, OpOverload
from hostwait.trace import profiler
from hostwait.trace.log import Entry

_CUDA_VERSION = "12.8"  # Libraries check it before they allow TF32 or bfloat16.
_ABSENT = {"is_available": lambda: False, "device_count": lambda: 0}
_get_device_module = torch.get_device_module
_new_fake = torch_private.FakeTensor.__new__
_start_running = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]


def _log_range(entry: Entry) -> None:
    if threading.get_ident() == machine.host_thread:  # Ranges of two threads do not nest.
        machine.emit(entry)


_RANGE_METHODS = profiler.range_methods(record_function, _log_range)


class _Replacements:
    """The replaced attributes of torch, which can be restored temporarily.

    This is also an import hook. An optimizer imports torch's compiler on first use, and the
    compiler keeps permanent references to torch's attributes. So the originals are restored for
    that import.
    """

    def __init__(self) -> None:
        self.table: list[tuple[Any, Mapping[str, Any]]] = []
        self._undo = ExitStack()
        self._restoring = threading.Lock()

    def apply(self) -> None:
        for owner, attributes in (*self.table, *compiler.replacements(self.call_without)):
            for name, value in attributes.items():
                if name in vars(owner):
                    self._undo.callback(setattr, owner, name, vars(owner)[name])
                elif hasattr(owner, name):
                    self._undo.callback(delattr, owner, name)
                else:
                    continue  # This version of torch does not have it.
                setattr(owner, name, value)
        sys.meta_path.insert(0, self)
        self._undo.callback(sys.meta_path.remove, self)

    def revert(self) -> None:
        self._undo.close()

    def call_without(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self not in sys.meta_path or not self._restoring.acquire(blocking=False):
            return function(*args, **kwargs)
        with ExitStack() as undo:
            undo.callback(self._restoring.release)
            for owner, attributes in self.table:
                if isinstance(owner, ModuleType):
                    undo.callback(setattr, owner, "__class__", type(owner))
                    owner.__class__ = _showing_other_threads(type(owner), attributes)
            self.revert()
            undo.callback(self.apply)
            return function(*args, **kwargs)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "torch._dynamo" else None
        if spec is not None:
            spec.loader.exec_module = partial(self.call_without, spec.loader.exec_module)
        return spec


def _showing_other_threads(kind: Any, attributes: Mapping[str, Any]) -> type:
    """A module class that shows the originals to this thread, and the replacements to others."""
    excepted = threading.get_ident()

    def look_up(module: ModuleType, name: str) -> Any:
        if name in attributes and threading.get_ident() != excepted:
            return attributes[name]
        if name.startswith("has_"):  # Dynamo reads these deprecated names. Hide the warnings.
            with warnings.catch_warnings(action="ignore"):
                return kind.__getattribute__(module, name)
        return kind.__getattribute__(module, name)

    return type(kind.__name__, (kind,), {"__getattribute__": look_up, "__slots__": ()})


@contextmanager
def applied() -> Iterator[None]:
    with ExitStack() as undo:
        if "torch._dynamo" in sys.modules:  # Something may have been compiled already.
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        replacements = _Replacements()
        at_top_level = {
            "Event": streams.AnyEvent,
            "Generator": generators.Generator,
            "Stream": streams.AnyStream,
            "compile": partial(replacements.call_without, compiler.compile, undo, torch.compile),
            "cond": compiler.cond,
            "get_device_module": lambda device=None: _get_device_module(device or "cuda"),
            "is_storage": lambda obj: isinstance(obj, torch.UntypedStorage | torch.TypedStorage),
            "set_autocast_enabled": undo.enter_context(autocast.switch()),
            "set_default_tensor_type": legacy.set_default_tensor_type,
        }
        replacements.table += [
            *unsupported.replacements(api.CUDA),
            (torch, at_top_level),
            (torch.version, {"cuda": torch.version.cuda or _CUDA_VERSION}),
            (torch.backends.cuda, {"is_built": lambda: True}),
            (torch.cuda.profiler, api.PROFILER),
            (torch_private.FakeTensor, {"__new__": staticmethod(_make_fake)}),
            (torch.cuda, api.CUDA),
            (torch.cuda.memory, api.MEMORY),
            (torch.cuda.random, api.RANDOM),
            (torch.cuda.nvtx, api.NVTX),
            (torch.accelerator, api.ACCELERATOR),
            (torch.accelerator.memory, api.MEMORY),
            (torch_private.core, {"_get_accelerator": lambda check=False: torch.device("cuda")}),
            (torch.UntypedStorage, {"to": storage.move, "cuda": storage.move_to_cuda}),
            (DeviceContext, {"__torch_function__": _place_by_default}),
            (record_function, _RANGE_METHODS),
            # A script that prefers Apple's or Intel's GPU would not use the simulator.
            *((backend, _ABSENT) for backend in (torch.backends.mps, torch.mps, torch.xpu)),
            *adapters.REPLACEMENTS,
        ]
        undo.callback(replacements.revert)
        replacements.apply()
        compiler.real_torch.append(replacements.call_without)
        undo.callback(compiler.real_torch.pop)
        undo.callback(setattr, threading.Thread, "_bootstrap_inner", _start_running)
        threading.Thread._bootstrap_inner = _run_thread  # type: ignore[attr-defined]

        # Optimizers choose their foreach path by exact type, so a subclass must be listed.
        for listed in torch_private.foreach_types:
            listed.append(DeviceTensor)
            undo.callback(listed.remove, DeviceTensor)

        kernels = torch.library.Library("aten", "IMPL")
        undo.callback(kernels._destroy)
        for op in _entry_points():
            kernels.impl(op, partial(_enter_device, op), "Lazy")

        undo.enter_context(register_optimizer_step_post_hook(profiler.step_hook(machine.emit)))
        yield


def _entry_points() -> list[OpOverload]:
    """The operators that reach the device with no device tensor to dispatch on.

    These are the factories, and the read that torch.tensor([s, t]) makes with subclasses off.
    """
    factories = [op for op in registered_for("BackendSelect") if not is_composite(op.name())]
    return [*factories, torch.ops.aten._local_scalar_dense.default]


def _enter_device(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    if get_worker_info() is not None and os.getpid() != machine.process:
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. Keep a DataLoader's dataset on the "
            "host, and move each batch to the device in the training loop."
        )
    return dispatch(DeviceTensor, op, (), args, kwargs)


def _make_fake(*args: Any, **kwargs: Any) -> Any:
    # Autograd aborts the process when a fake tensor claims a device that the build lacks.
    devices = (
        value for value in (*args, *kwargs.values()) if isinstance(value, torch.device | str)
    )
    if any(index_of(device) is not None for device in devices):
        raise not_simulated(
            "tracing with fake tensors, as torch.export does",
            "Move the model and its example inputs to the CPU first.",
        )
    return _new_fake(*args, **kwargs)


def _run_thread(thread: threading.Thread) -> None:
    with CudaMode():  # Modes belong to a thread, and a new one starts with none.
        _start_running(thread)


def _place_by_default(
    context: DeviceContext, func: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    # set_default_device puts its mode under all others, so ours never sees the device it adds.
    kwargs = kwargs or {}
    if func in torch_private.device_constructors() and kwargs.get("device") is None:
        with CudaMode():
            return func(*args, **{**kwargs, "device": to_backing_device(context.device)})
    return func(*args, **kwargs)


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Enters the function mode. On exit, restores the default device, which may name a GPU."""
    stack = torch_private.get_current_function_mode_stack()
    if any(isinstance(mode, CudaMode) for mode in stack):
        yield
        return
    default = getattr(torch_private.default_device, "device_context", None)
    mode = CudaMode()
    mode.__enter__()
    try:
        yield
    finally:
        # A kernel's extension can be unloaded while other modes are on, so ours may not be on top.
        stack = torch_private.get_current_function_mode_stack()
        torch_private.set_function_modes([other for other in stack if other is not mode])
        if getattr(torch_private.default_device, "device_context", None) is not default:
            torch.set_default_device(default.device if default else None)
