"""Follows Triton kernels, Inductor's among them, which are launched from outside the dispatcher."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import wraps
from types import FrameType
from typing import Any

import torch

from hostwait.hollow.recording.machine import machine
from hostwait.hollow.values import shadow_memory
from hostwait.hollow.values.evaluation import disable_modes
from hostwait.hollow.values.kernels import hide_from_compiler
from hostwait.imports import when_imported
from hostwait.trace import costs

# Code that runs only while a function is compiled, tuned or captured: a module, and some of its
# functions or else all.
_ONE_OFF = {
    "torch._dynamo.convert_frame": ("_compile",),
    "torch._inductor.compile_fx": ("compile_fx_inner", "cudagraphify_impl"),
    "torch._inductor.cudagraph_trees": ("__init__", "run_eager", "record_function"),
    "torch._inductor.runtime.benchmarking": (),
    "torch._inductor.runtime.triton_heuristics": ("precompile", "autotune_to_one_config", "bench"),
    "triton.runtime.autotuner": ("_bench",),
}
_USUAL_COMPILES = 2  # For the first shapes, and again when a size turns out to vary.
RECOMPILED = (
    "torch.compile compiled this function again, because a guard failed, and compiling waits. "
    "After its limit of recompilations, torch runs the function eagerly.",
    "Set TORCH_LOGS=recompiles to see what changes between the calls. Keep a changing number in "
    "a tensor, or pad the inputs to a few shapes.",
)


def is_compiling(frames: Iterable[FrameType]) -> bool:
    for frame in frames:
        functions = _ONE_OFF.get(frame.f_globals.get("__name__", ""))
        if functions is not None and (not functions or frame.f_code.co_name in functions):
            return True
    return False


def _compile_counts() -> Counter[object]:
    """How often Dynamo has begun to compile each function."""
    dynamo = sys.modules.get("torch._dynamo.convert_frame")
    return Counter(getattr(dynamo, "FRAME_COMPILE_COUNTER", ()))


def recompile_notes() -> list[str]:
    """A note if a function was compiled too often. Not every compilation makes the host wait."""
    most = max(_compile_counts().values(), default=0)
    if most <= _USUAL_COMPILES:
        return []
    return [
        f"torch.compile began to compile one function {most:,} times. The time that compiling "
        f"takes is not in this report. {RECOMPILED[1]}"
    ]


class Recompiles:
    """Tells whether the latest compilation was of a function that keeps being compiled again."""

    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()
        self._is_recurring = False

    def is_recurring(self) -> bool:
        counts = _compile_counts()
        if compiled := counts - self._counts:
            self._is_recurring = max(counts[frame] for frame in compiled) > _USUAL_COMPILES
        self._counts = counts
        return self._is_recurring


def install() -> None:
    when_imported(
        "torch._inductor.runtime.triton_heuristics",
        lambda module: _follow(module.CachingAutotuner, _written_by_inductor),
    )
    when_imported("triton.runtime.jit", lambda module: _follow(module.JITFunction, None))


def _written_by_inductor(kernel: Any, args: tuple[Any, ...]) -> list[Any] | None:
    if kernel.custom_kernel:
        return None
    names = (name for name, kind in kernel.triton_meta["signature"].items() if kind != "constexpr")
    return [
        value
        for name, value in zip(names, args, strict=False)
        if "out_ptr" in name or name in kernel.mutated_arg_names
    ]


def _follow(launcher: Any, written_by: Callable[..., list[Any] | None] | None) -> None:
    original = launcher.run

    @wraps(original)
    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        with machine.calling(kernel.fn.__name__) as call, torch._C.DisableTorchFunction():
            result = original(kernel, *args, **kwargs)
            if kwargs.get("warmup"):
                return result
            tensors = [t for t in shadow_memory.tensors_in((*args, *kwargs.values())) if t.is_cuda]
            call.duration = costs.kernel_time(sum(tensor.nbytes for tensor in tensors))
            machine.drain()
            written = written_by(kernel, args) if written_by else None
            with disable_modes():
                for tensor in tensors if written is None else shadow_memory.tensors_in(written):
                    # What a kernel may only have read keeps its values, but is no longer trusted.
                    shadow_memory.mark_placeholder(tensor, keep=written is None)
        return result

    hide_from_compiler(run)
    launcher.run = run
