"""Records of what used a device's memory at its peak, or when an allocation failed."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from hostwait.trace.records import Frame, Site


class MemoryPurpose(StrEnum):
    PARAMETERS = "parameters"  # And buffers.
    GRADIENTS = "gradients"
    OPTIMIZER_STATE = "optimizer state"
    OPTIMIZER_SCRATCH = "optimizer scratch"  # Allocated and freed within a step.
    ACTIVATIONS = "activations"  # And all else: inputs, caches, backward's temporaries.


class Holder(NamedTuple):
    """The live blocks that one line allocated for one purpose."""

    size: int
    blocks: int
    part: MemoryPurpose | None  # Only the hollow runtime knows it.
    site: Site
    origin: Frame | None  # The innermost line outside torch, if that is a library's.


class Footprint(NamedTuple):
    device: int
    capacity: int
    allocated: int
    reserved: int  # The most that the caching allocator held, at any time.
    parts: dict[MemoryPurpose, int]
    holders: tuple[Holder, ...]  # The largest first.
    ran_out: bool  # Whether an allocation failed. The program may have caught the error.
    is_known: bool = True  # False if the peak depends on values that only a GPU would have.
    is_worst_case: bool = False  # Whether a placeholder mask was assumed to select every element.
    at_failure: Footprint | None = None  # The same figures at the last failed allocation.
