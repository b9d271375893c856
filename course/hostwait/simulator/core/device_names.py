"""Converts between a simulated device's two names: "cuda" in Python, and "lazy" in C++.

A CPU build of torch cannot make a CUDA tensor, so torch's "lazy" type is the backing device. It is
in every build, has no kernels of its own, and runs backward on the calling thread.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from hostwait.simulator.core.machine import DEVICE_COUNT, machine

HOST = torch.device("cpu")
CUDA_DEVICES = [torch.device("cuda", index) for index in range(DEVICE_COUNT)]
BACKING_DEVICES = [torch.device("lazy", index) for index in range(DEVICE_COUNT)]


class ReplacementType(type):
    """Metaclass for a replacement of a torch class. `isinstance` accepts any of its `kinds`."""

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
    """The index for a torch.cuda function's `device` argument. None means the current device."""
    is_current = device is None or (type(device) is int and device < 0)
    index = machine.selected.device if is_current else index_of(device)
    if index is None:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return index


def to_backing_device(device: Any) -> Any:
    index = index_of(device)
    return device if index is None else BACKING_DEVICES[index]


def not_simulated(what: str, instead: str = "Run this part on a real GPU.") -> NotImplementedError:
    return NotImplementedError(f"The simulated GPU does not support {what}. {instead}")


def refusing(*message: str) -> Callable[..., NoReturn]:
    """A function that takes any arguments and raises `not_simulated(*message)`."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise not_simulated(*message)

    return refuse
