"""Keeps track of which blocks hold the peak of memory, and of what each is for."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from hostwait.hollow.recording.machine import AllocatedBlock, machine
from hostwait.hollow.values import shadow_memory
from hostwait.hollow.values.kernels import hide_from_compiler
from hostwait.trace.footprint import Footprint, Holder, MemoryPurpose
from hostwait.trace.records import Frame, Site

_SURVEY_AFTER_GROWTH = 1.25
_modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@cache
def watch_modules() -> None:
    def remember(module: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():  # Assigning to a buffer leads Dynamo in here.
            _modules[id(module)] = module

    def copied(module: Any, state: Any) -> None:
        restore(module, state)
        remember(module)

    restore = torch.nn.Module.__setstate__
    torch.nn.Module.__setstate__ = copied  # type: ignore[method-assign]
    hide_from_compiler(remember)
    modules.register_module_parameter_registration_hook(remember)
    modules.register_module_buffer_registration_hook(remember)


class _TrackedBlock:
    __slots__ = ("device", "number", "origin", "part", "site", "size")

    def __init__(
        self, block: AllocatedBlock, site: Site, origin: Frame | None, part: MemoryPurpose
    ) -> None:
        self.number, self.size, self.device = block.number, block.size, block.device
        self.site, self.origin = site, origin
        self.part = part


class _Peak:
    """The blocks that were live at one moment: the live ones up to `last`, and those in `gone`."""

    def __init__(self, size: int = 0, last: int = 0) -> None:
        self.size = size
        self.last = last
        self.gone: list[_TrackedBlock] = []


class MemoryAttribution:
    def __init__(self) -> None:
        self._at_failure: Footprint | None = None
        self.is_stepping = False
        self._live: dict[int, _TrackedBlock] = {}
        self._peaks: defaultdict[int, _Peak] = defaultdict(_Peak)
        self._reserved = dict(machine.reserved)
        self._surveyed_at = 0
        self._is_stale = False  # Whether a peak has been set since the last survey.
        for block in machine.blocks.values():
            self.add(block, Site(), None)

    def add(self, block: AllocatedBlock, site: Site, origin: Frame | None) -> None:
        part = MemoryPurpose.OPTIMIZER_SCRATCH if self.is_stepping else MemoryPurpose.ACTIVATIONS
        self._live[block.number] = _TrackedBlock(block, site, origin, part)
        size, peak = machine.allocated[block.device], self._peaks[block.device]
        if size > peak.size or (size == peak.size and not peak.gone):
            self._peaks[block.device] = _Peak(size, block.number)
            self._is_stale = True

    def remove(self, block: AllocatedBlock) -> None:
        peak = self._peaks[block.device]
        # A model that is only run forward may be gone by the end, so it is looked at on the way.
        if peak.size > _SURVEY_AFTER_GROWTH * self._surveyed_at:
            self.survey()
        entry = self._live.pop(block.number, None)
        if entry and block.number <= peak.last:
            peak.gone.append(entry)

    def note_reserved(self, device: int) -> None:
        self._reserved[device] = max(machine.reserved[device], self._reserved.get(device, 0))

    def survey(self, always: bool = False) -> None:
        """Learns which live blocks are parameters, gradients and optimizer state."""
        if not self._is_stale and not always:
            return
        self._is_stale = False
        self._surveyed_at = max((peak.size for peak in self._peaks.values()), default=0)
        with machine.lock, torch._C.DisableTorchFunction():
            weights: list[Any] = []
            for module in list(_modules.values()):
                weights += (*module._parameters.values(), *module._buffers.values())
            for optimizer in list(optimizers.values()):
                weights += (
                    weight for group in optimizer.param_groups for weight in group["params"]
                )
                states = [s for s in list(optimizer.state.values()) if isinstance(s, dict)]
                self._mark(
                    (list(state.values()) for state in states), MemoryPurpose.OPTIMIZER_STATE
                )
            weights = shadow_memory.tensors_in(weights)
            self._mark(
                (weight.grad for weight in weights if weight.is_leaf), MemoryPurpose.GRADIENTS
            )
            self._mark(weights, MemoryPurpose.PARAMETERS)

    def _mark(self, values: Iterable[Any], part: MemoryPurpose) -> None:
        for block in _blocks_of(values):
            if entry := self._live.get(block.number):
                entry.part = part

    def note_failure(self, device: int) -> None:
        self.survey(always=True)
        live = [entry for entry in self._live.values() if entry.device == device]
        self._at_failure = self._describe(device, live, machine.reserved[device])

    def footprint(self) -> Footprint | None:
        """Of the device with the highest peak."""
        self.survey(always=True)
        device = max(self._peaks, key=lambda device: self._peaks[device].size, default=0)
        peak = self._peaks[device]
        if not peak.size and not self._at_failure:
            return None
        live = (e for e in self._live.values() if e.device == device and e.number <= peak.last)
        found = self._describe(device, [*live, *peak.gone], self._reserved.get(device, 0))
        return found._replace(ran_out=bool(self._at_failure), at_failure=self._at_failure)

    def _describe(self, device: int, entries: list[_TrackedBlock], reserved: int) -> Footprint:
        groups: defaultdict[tuple[MemoryPurpose, Site, Frame | None], list[int]] = defaultdict(list)
        for entry in entries:
            groups[entry.part, entry.site._replace(via=""), entry.origin].append(entry.size)
        holders = [Holder(sum(sizes), len(sizes), *key) for key, sizes in groups.items()]
        return Footprint(
            device,
            capacity=machine.runtime.capacity.value,
            allocated=sum(entry.size for entry in entries),
            reserved=reserved,
            parts={part: sum(h.size for h in holders if h.part is part) for part in MemoryPurpose},
            holders=tuple(sorted(holders, key=lambda holder: -holder.size)),
            ran_out=True,
        )


def _blocks_of(values: Iterable[Any]) -> Iterator[AllocatedBlock]:
    for tensor in shadow_memory.tensors_in(values):
        if hasattr(tensor, "__tensor_flatten__"):  # A wrapper, such as FSDP's DTensor.
            yield from _blocks_of(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        elif type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and tensor.is_cuda:
            with suppress(RuntimeError):  # A tracer's tensor has no memory.
                if block := shadow_memory.block_of(tensor):
                    yield block
