"""Tracks which blocks are allocated at the memory peak, and what each is used for."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hostwait.hollow import torch_private
from hostwait.hollow.recording.machine import AllocatedBlock, machine
from hostwait.hollow.values import shadow_memory
from hostwait.tensors import tensors_in
from hostwait.trace.footprint import Footprint, Holder, MemoryPurpose
from hostwait.trace.records import Frame, Site

_CLASSIFY_AFTER_GROWTH = 1.25
modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclass(slots=True)
class _TrackedBlock:
    number: int
    size: int
    device: int
    site: Site
    origin: Frame | None
    part: MemoryPurpose


class _Peak:
    """The blocks at a peak: those still live and numbered up to `last`, and those in `freed`."""

    def __init__(self, size: int = 0, last: int = 0) -> None:
        self.size = size
        self.last = last
        self.freed: list[_TrackedBlock] = []


class MemoryAttribution:
    def __init__(self) -> None:
        self._at_failure: Footprint | None = None
        self.is_stepping = False
        self._live: dict[int, _TrackedBlock] = {}
        self._peaks: defaultdict[int, _Peak] = defaultdict(_Peak)
        self._reserved = dict(machine.reserved)
        self._classified_at = 0
        self._is_stale = False  # Whether a peak has been set since `classify` last ran.
        for block in machine.blocks.values():
            self.add(block, Site(), None)

    def add(self, block: AllocatedBlock, site: Site, origin: Frame | None) -> None:
        part = MemoryPurpose.OPTIMIZER_SCRATCH if self.is_stepping else MemoryPurpose.ACTIVATIONS
        tracked = _TrackedBlock(block.number, block.size, block.device, site, origin, part)
        self._live[block.number] = tracked
        size, peak = machine.allocated[block.device], self._peaks[block.device]
        if size > peak.size or (size == peak.size and not peak.freed):
            self._peaks[block.device] = _Peak(size, block.number)
            self._is_stale = True

    def remove(self, block: AllocatedBlock) -> None:
        peak = self._peaks[block.device]
        # A model that only runs forward may be freed before the end, so classify as the peak grows.
        if peak.size > _CLASSIFY_AFTER_GROWTH * self._classified_at:
            self.classify()
        entry = self._live.pop(block.number, None)
        if entry and block.number <= peak.last:
            peak.freed.append(entry)

    def note_reserved(self, device: int) -> None:
        self._reserved[device] = max(machine.reserved[device], self._reserved.get(device, 0))

    def classify(self, always: bool = False) -> None:
        """Finds out which live blocks are parameters, gradients and optimizer state."""
        if not self._is_stale and not always:
            return
        self._is_stale = False
        self._classified_at = max((peak.size for peak in self._peaks.values()), default=0)
        with machine.lock, torch_private.DisableTorchFunction():
            weights: list[Any] = []
            for module in list(modules.values()):
                weights += torch_private.parameters_and_buffers(module)
            for optimizer in list(optimizers.values()):
                weights += (w for group in optimizer.param_groups for w in group["params"])
                states = [s for s in list(optimizer.state.values()) if isinstance(s, dict)]
                self._mark((list(s.values()) for s in states), MemoryPurpose.OPTIMIZER_STATE)
            weights = tensors_in(weights)
            self._mark((w.grad for w in weights if w.is_leaf), MemoryPurpose.GRADIENTS)
            self._mark(weights, MemoryPurpose.PARAMETERS)

    def _mark(self, values: Iterable[Any], part: MemoryPurpose) -> None:
        for block in _blocks_of(values):
            if entry := self._live.get(block.number):
                entry.part = part

    def note_failure(self, device: int) -> None:
        self.classify(always=True)
        live = [entry for entry in self._live.values() if entry.device == device]
        self._at_failure = self._describe(device, live, machine.reserved[device])

    def footprint(self) -> Footprint | None:
        """Describes the peak of the device that had the highest one."""
        self.classify(always=True)
        device = max(self._peaks, key=lambda device: self._peaks[device].size, default=0)
        peak = self._peaks[device]
        if not peak.size and not self._at_failure:
            return None
        live = (e for e in self._live.values() if e.device == device and e.number <= peak.last)
        found = self._describe(device, [*live, *peak.freed], self._reserved.get(device, 0))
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
    for tensor in tensors_in(values):
        if hasattr(tensor, "__tensor_flatten__"):  # A wrapper, such as FSDP's DTensor.
            yield from _blocks_of(getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        elif type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and tensor.is_cuda:
            with suppress(RuntimeError):  # A tracer's tensor has no memory.
                if block := shadow_memory.block_of(tensor):
                    yield block
