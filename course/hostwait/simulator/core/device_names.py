"""The simulated devices' two names: Python says "cuda", and C++ says "lazy".

A CPU build of torch refuses to make a tensor that claims CUDA. The built-in lazy device type is
always compiled in, has no kernels of its own, and runs backward on the calling thread.
"""

from typing import Any

import torch

from hostwait.simulator.core.machine import DEVICE_COUNT, machine

HOST = torch.device("cpu")
SHOWN = [torch.device("cuda", index) for index in range(DEVICE_COUNT)]
BACKING_DEVICES = [torch.device("lazy", index) for index in range(DEVICE_COUNT)]


class StandIn(type):
    """For a class that replaces one of torch's, and makes an object of any class in its `kinds`."""

    kinds: tuple[type, ...]

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.kinds)


def index_of(device: Any) -> int | None:
    """Which simulated device this names, or None if it names something else."""
    if isinstance(device, str):
        if not device.startswith("cuda"):
            return None
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type not in ("cuda", "lazy"):
            return None
        if device.index is None:
            return machine.selected.device
        device = device.index
    if type(device) is not int:
        return None
    if not 0 <= device < DEVICE_COUNT:
        raise torch.AcceleratorError(
            f"CUDA error: invalid device ordinal\nThere is no cuda:{device}. "
            f"The simulated machine has cuda:0 to cuda:{DEVICE_COUNT - 1}."
        )
    return device


def chosen_index(device: Any = None) -> int:
    """The device that an argument of a torch.cuda function means."""
    is_current = device is None or (type(device) is int and device < 0)
    index = machine.selected.device if is_current else index_of(device)
    if index is None:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return index


def to_carrier(device: Any) -> Any:
    index = index_of(device)
    return device if index is None else BACKING_DEVICES[index]


def not_simulated(what: str, instead: str = "Run this part on a real GPU.") -> NotImplementedError:
    return NotImplementedError(f"The simulated GPU does not support {what}. {instead}")
