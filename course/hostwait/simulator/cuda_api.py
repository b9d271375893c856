"""What torch.cuda and torch.accelerator answer while the simulator is on."""

import zlib
from collections.abc import Callable
from functools import reduce
from types import SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID

import torch

from hostwait.rules import general
from hostwait.simulator import graphs, legacy, streams
from hostwait.simulator.machine import DEVICE_COUNT, machine
from hostwait.simulator.memory import Memory
from hostwait.simulator.naming import chosen_index, unsupported

_NAME = "Simulated GPU"
_CAPABILITY = (8, 0)
_HARDWARE = {
    "multi_processor_count": 64,
    "max_threads_per_multi_processor": 2048,
    "max_threads_per_block": 1024,
    "regs_per_multiprocessor": 2**16,
    "warp_size": 32,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 163 * 2**10,
    "shared_memory_per_multiprocessor": 164 * 2**10,
    "L2_cache_size": 24 * 2**20,
    "clock_rate": 1_400_000,  # kHz
    "memory_clock_rate": 1_000_000,  # With the width, this gives about the cost model's 1 TB/s.
    "memory_bus_width": 4096,
    **dict.fromkeys(["is_integrated", "is_multi_gpu_board", "pci_device_id", "pci_domain_id"], 0),
}
_GPU_RNG_BYTES = 16  # A seed and an offset.


def _memory(device: Any) -> Memory:
    return machine.memory[chosen_index(device)]


def _allocated(device: Any = None) -> int:
    return _memory(device).allocated


def _peak(device: Any = None) -> int:
    return _memory(device).peak


def _reset_peak(device: Any = None) -> None:
    memory = _memory(device)
    memory.peak, memory.peak_reserved = memory.allocated, memory.reserved


def _free_and_total(device: Any = None) -> tuple[int, int]:
    memory = _memory(device)
    return max(0, memory.size - memory.reserved), memory.size


def _memory_stats(device: Any = None) -> dict[str, int]:
    memory = _memory(device)
    held, reserved = (memory.allocated, memory.peak), (memory.reserved, memory.peak_reserved)
    return {"num_alloc_retries": memory.retries, "num_ooms": memory.failures} | {
        f"{pool}_bytes.all.{figure}": size
        for pool, sizes in (("allocated", held), ("active", held), ("reserved", reserved))
        for figure, size in zip(("current", "peak"), sizes, strict=True)
    }


def _reset_counts(device: Any = None) -> None:
    memory = _memory(device)
    memory.retries = memory.failures = 0


def _empty_cache() -> None:
    if machine.capture is not None:
        return
    machine.wait(general.EMPTY_CACHE, "empty_cache")
    for memory in machine.memory:
        memory.release()


def _properties(device: Any = None) -> SimpleNamespace:
    index = chosen_index(device)
    return SimpleNamespace(
        name=_NAME,
        gcnArchName=_NAME,
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        total_memory=machine.memory[index].size,
        uuid=UUID(int=index),
        pci_bus_id=index,
        **_HARDWARE,
    )


def _set_fraction(fraction: float, device: Any = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _memory(device).fraction = fraction


def _nested_memory_stats(device: Any = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in _memory_stats(device).items():
        *branches, leaf = key.split(".")
        reduce(lambda tree, branch: tree.setdefault(branch, {}), branches, nested)[leaf] = value
    return nested


def _set_rng_state(new_state: torch.Tensor, device: Any = "cuda") -> None:
    if new_state.numel() == _GPU_RNG_BYTES:  # From a checkpoint that was saved on a real GPU.
        _seed(zlib.crc32(bytes(new_state.tolist())))
    else:
        torch.set_rng_state(new_state)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _seed(seed: int) -> None:
    # Host and device draw from one generator, so that a run gives the values of a CPU run.
    torch.default_generator.manual_seed(int(seed))


def _set_sync_debug_mode(debug_mode: int | str) -> None:
    names = ["default", "warn", "error"]
    if debug_mode not in (*names, 0, 1, 2):
        raise RuntimeError(
            "invalid value of debug_mode, expected one of `default`, `warn`, `error`"
        )
    machine.sync_debug_mode = names.index(debug_mode) if isinstance(debug_mode, str) else debug_mode


def _refuse(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(what)

    return refuse


def _summary(device: Any = None, abbreviated: bool = False) -> str:
    return f"{_NAME}: {_allocated(device):,} bytes allocated, {_peak(device):,} at the peak"


_SHARED: dict[str, Any] = {
    "is_available": lambda: True,
    "device_count": lambda: machine.devices_listed,
    "synchronize": streams.synchronize,
    "current_stream": streams.current_stream,
    "set_stream": streams.set_stream,
}
MEMORY: dict[str, Any] = {
    "empty_cache": _empty_cache,
    "memory_allocated": _allocated,
    "max_memory_allocated": _peak,
    "memory_reserved": lambda device=None: _memory(device).reserved,
    "max_memory_reserved": lambda device=None: _memory(device).peak_reserved,
    "memory_stats": _memory_stats,
    "memory_stats_as_nested_dict": _nested_memory_stats,
    "get_allocator_backend": lambda: "native",
    "set_per_process_memory_fraction": _set_fraction,
    "get_per_process_memory_fraction": lambda device=None: _memory(device).fraction,
    "memory_summary": _summary,
    "mem_get_info": _free_and_total,
    "get_memory_info": _free_and_total,
    "reset_peak_memory_stats": _reset_peak,
    "reset_max_memory_allocated": _reset_peak,
    "reset_accumulated_memory_stats": _reset_counts,
}
RANDOM: dict[str, Any] = {
    "manual_seed": _seed,
    "manual_seed_all": _seed,
    "seed": _nothing,
    "seed_all": _nothing,
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device="cuda": torch.get_rng_state(),
    "get_rng_state_all": lambda: [torch.get_rng_state()] * DEVICE_COUNT,
    "set_rng_state": _set_rng_state,
    "set_rng_state_all": lambda new_states: _set_rng_state(next(iter(new_states))),
}
CUDA: dict[str, Any] = {
    **_SHARED,
    **MEMORY,
    **RANDOM,
    "Event": streams.Event,
    "Stream": streams.Stream,
    "StreamContext": streams.StreamContext,
    "stream": streams.StreamContext,
    "default_stream": streams.default_stream,
    "device": streams.DeviceGuard,
    "device_of": streams.GuardOf,
    "current_device": lambda: machine.selected.device,
    "set_device": streams.set_device,
    "get_device_name": lambda device=None: _properties(device).name,
    "get_device_capability": lambda device=None: _CAPABILITY,
    "get_device_properties": _properties,
    "get_arch_list": lambda: ["sm_{}{}".format(*_CAPABILITY)],
    "can_device_access_peer": lambda one, other: chosen_index(one) != chosen_index(other),
    "default_generators": (torch.default_generator,) * DEVICE_COUNT,
    "set_sync_debug_mode": _set_sync_debug_mode,
    "get_sync_debug_mode": lambda: machine.sync_debug_mode,
    "CUDAGraph": graphs.CUDAGraph,
    "graph": graphs.Capturing,
    "graph_pool_handle": graphs.pool_handle,
    # Whatever gets past the simulator to the real runtime calls this first.
    "_lazy_init": _refuse("this call, which needs the real CUDA runtime"),
    **legacy.TYPES,
    "ipc_collect": _nothing,
    "init": _nothing,
    "is_initialized": lambda: True,
    "is_bf16_supported": lambda including_emulation=True: True,
    "is_current_stream_capturing": lambda: streams.current_stream().is_capturing(),
}
PROFILER: dict[str, Any] = dict.fromkeys(["start", "stop"], _nothing)  # Hints to Nsight.
NVTX: dict[str, Any] = dict.fromkeys(
    ["range_push", "range_pop", "range_start", "range_end", "mark"], _nothing
)
ACCELERATOR: dict[str, Any] = {
    **_SHARED,
    **MEMORY,
    "current_accelerator": lambda check_available=False: torch.device("cuda"),
    "current_device_index": CUDA["current_device"],
    "current_device_idx": CUDA["current_device"],
    "set_device_index": streams.set_device,
    "set_device_idx": streams.set_device,
    "device_index": streams.DeviceGuard,
}
