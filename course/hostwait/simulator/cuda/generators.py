"""Random number generators of the simulated device. The numbers come from the CPU's algorithm.

By default the device draws from the host's generator, so that a seeded run gives the values of a
CPU run. It gets a state of its own when the program seeds or restores the device alone.
"""

import hashlib
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor

from hostwait.simulator.core.device_names import CUDA_DEVICES, ReplacementType, index_of
from hostwait.simulator.core.machine import machine
from hostwait.simulator.torch_private import DisableTorchFunction
from hostwait.trace import sites

_HostGenerator = torch.Generator
_CUDA_STATE = struct.Struct("<QQ")  # A seed and an offset.
_MAX_SAVED = 4096
_UNKNOWN_STATE = "A random state from a GPU or from another run was used as a seed."

# The CPU's state takes 5 KB. So an offset here is a hash of that state, which is kept in a table.
_saved: dict[tuple[int, int], Tensor] = {}  # By seed and offset, oldest first.
_offsets: dict[int, int] = {}  # By hash, where the program chose the offset.


class DeviceGenerator(_HostGenerator):
    """torch.Generator("cuda"). Its state has the form of CUDA's."""

    _device: torch.device

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device

    def _read(self) -> Tensor:
        return _HostGenerator.get_state(self)

    def _write(self, state: Tensor) -> None:
        _HostGenerator.set_state(self, state)

    def manual_seed(self, seed: int) -> Self:
        self._write(_seeded(seed))
        return self

    def seed(self) -> int:
        return self.manual_seed(_HostGenerator().seed()).initial_seed()

    def initial_seed(self) -> int:
        return _HostGenerator().set_state(self._read()).initial_seed()

    def get_offset(self) -> int:
        seed, state = self.initial_seed(), self._read()
        key = _hash(state)
        offset = 0 if key == _hash(_seeded(seed)) else _offsets.get(key, key)
        _saved.pop((seed, offset), None)
        _saved[seed, offset] = state
        if len(_saved) > _MAX_SAVED:
            del _saved[next(iter(_saved))]
        return offset

    def set_offset(self, offset: int) -> Self:
        if offset % 4:
            raise RuntimeError("offset must be a multiple of 4")
        self._write(_state_at(self.initial_seed(), offset))
        return self

    def get_state(self) -> Tensor:
        packed = _CUDA_STATE.pack(self.initial_seed(), self.get_offset())
        with DisableTorchFunction():
            state = torch.tensor(list(packed), dtype=torch.uint8, device="cpu")
        vars(state)["_cpu_state"] = self._read()  # torch.save keeps it for another process.
        return state

    def set_state(self, new_state: Tensor) -> Self:
        with DisableTorchFunction():
            if new_state.dtype != torch.uint8 or new_state.device.type != "cpu":
                raise TypeError("RNG state must be a torch.ByteTensor")
            if new_state.numel() == _CUDA_STATE.size:
                position = _CUDA_STATE.unpack(bytes(new_state.tolist()))
                carried = vars(new_state).get("_cpu_state")
                if carried is not None and _hash(carried) == position[1]:
                    _saved[position] = carried
                elif position[1] and position not in _saved:
                    machine.note(_UNKNOWN_STATE)
                new_state = _state_at(*position)
        self._write(_HostGenerator().set_state(new_state).get_state())
        return self

    def clone_state(self) -> Any:
        clone: Any = Generator(self.device)
        clone._write(self._read())
        return clone

    def __reduce__(self) -> Any:
        return Generator, (self.device,), self._read()

    def __setstate__(self, state: Any) -> None:
        self._write(state)


class DefaultGenerator(DeviceGenerator):
    """One of torch.cuda.default_generators. All devices have the same state."""

    def _read(self) -> Tensor:
        return torch.get_rng_state() if machine.random_state is None else machine.random_state

    def _write(self, state: Tensor) -> None:
        machine.random_state = None if _hash(state) == _hash(torch.get_rng_state()) else state


def _on(device: torch.device, kind: type[DeviceGenerator]) -> DeviceGenerator:
    generator = kind()
    generator._device = device
    return generator


DEFAULTS = tuple(_on(device, DefaultGenerator) for device in CUDA_DEVICES)


class Generator(metaclass=ReplacementType):
    """Replaces torch.Generator. Returns a device generator or a host one, as `device` says."""

    kinds = (_HostGenerator,)

    def __new__(cls, device: Any = "cpu") -> Any:
        if index_of(device) is None:
            return _HostGenerator(device)
        shown = torch.device("cuda", device) if type(device) is int else torch.device(device)
        return _on(shown, DeviceGenerator)


def manual_seed(seed: int) -> None:
    if sites.caller() == "torch.random":  # torch.manual_seed gives the host the same seed.
        machine.random_state = None
    else:
        DEFAULTS[0].manual_seed(int(seed))


def with_device_rng(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function on payloads, with random numbers from the device's generator."""
    if machine.random_state is None:
        return function(*args, **kwargs)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(machine.random_state)
        result = function(*args, **kwargs)
        machine.random_state = torch.get_rng_state()
    return result


@contextmanager
def preserve_rng() -> Iterator[None]:
    """Restores the random state of the host and of the device at the end of the block."""
    before = machine.random_state
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        machine.random_state = before


def check(generator: torch.Generator, device_type: str) -> None:
    if device_type not in (generator.device.type, "meta"):
        raise RuntimeError(
            f"Expected a '{device_type}' device type for generator "
            f"but found '{generator.device.type}'"
        )


def _seeded(seed: int) -> Tensor:
    return _HostGenerator().manual_seed(seed).get_state()


def _hash(state: Tensor) -> int:
    """A multiple of 4, as CUDA's offsets are."""
    with DisableTorchFunction():
        return 4 * int.from_bytes(hashlib.blake2b(state.numpy().data, digest_size=7).digest())


def _state_at(seed: int, offset: int) -> Tensor:
    if not offset:
        return _seeded(seed)
    if (seed, offset) in _saved:
        return _saved[seed, offset]
    state = _seeded(hash((seed, offset)))
    with DisableTorchFunction():
        state[:8] = _seeded(seed)[:8]  # The CPU's state starts with the initial seed.
    _offsets[_hash(state)] = offset
    return state
