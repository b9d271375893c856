"""A model of CUDA's caching allocator for one device: allocated and reserved memory.

The sizes follow c10/cuda/CUDACachingAllocator.cpp. Blocks above 1 MiB are placed in segments as
CUDA places them. Smaller blocks are only added up, as if there were no gaps between them.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from hostwait.simulator.core.memory_stats import MIB, SMALL, MemoryStats
from hostwait.trace.log import Allocate, Free, OutOfMemory, Stream

DEFAULT_SIZE = 16 * 2**30
_PAGE = 2 * MIB  # Every segment is a multiple of this.
_SHARED_SEGMENT = 20 * MIB  # For a block below half of it.


@dataclass(eq=False, slots=True)
class Block:
    """A part of one segment. Only the stream that reserved the segment can reuse it."""

    size: int
    stream: Stream
    in_use: bool = True


class Pool:
    """Segments whose free blocks are reused. A CUDA graph allocates from a private pool."""

    def __init__(self, is_private: bool = False) -> None:
        self.segments: list[list[Block]] = []
        self.small_free = 0  # Reserved for small blocks, and not in use.
        # While one is alive, the pool stays reserved.
        self.graphs: weakref.WeakSet[object] = weakref.WeakSet()
        self.history: list[Allocate | Free] | None = [] if is_private else None

    def free_blocks(self) -> Iterator[tuple[list[Block], Block]]:
        """Yields (segment, block). Neighbours are merged here, as a free can occur at any time."""
        for segment in self.segments:
            for number in range(len(segment) - 1, 0, -1):
                if not (segment[number].in_use or segment[number - 1].in_use):
                    segment[number - 1].size += segment.pop(number).size
            yield from ((segment, block) for block in segment if not block.in_use)


class Memory:
    def __init__(
        self,
        device: int,
        free_cache: Callable[[int], None],
        on_failure: Callable[[OutOfMemory], None] = lambda _: None,
    ) -> None:
        self.device = device
        self.size = DEFAULT_SIZE
        self.fraction = 1.0  # The share of the device that the process has limited itself to.
        self.allocated = self.peak = 0
        self.reserved = self.peak_reserved = 0
        self.stats = MemoryStats()
        self.pool = Pool()
        self.private_pools: dict[tuple[int, int], Pool] = {}  # By handle.
        self._free_cache = free_cache  # Called before an out-of-memory error is raised.
        self._on_failure = on_failure

    def reserve_small_segment(self, pool: Pool) -> None:
        self._reserve(_PAGE)
        pool.small_free += _PAGE

    def take(self, size: int, stream: Stream, pool: Pool) -> Block:
        """Allocates the best-fitting free block, or a new segment. Clear `in_use` to free it."""
        fits = (
            pair for pair in pool.free_blocks() if pair[1].stream == stream and pair[1].size >= size
        )
        best = min(fits, key=lambda pair: pair[1].size, default=None)
        if best is None:
            segment_size = _SHARED_SEGMENT if 2 * size < _SHARED_SEGMENT else _round_to_pages(size)
            block = Block(segment_size, stream)
            self._reserve(block.size)
            pool.segments.append(segment := [block])
        else:
            segment, block = best
            block.in_use = True
        if block.size - size > SMALL:
            segment.insert(segment.index(block) + 1, Block(block.size - size, stream, False))
            block.size = size
        return block

    def release(self) -> int:
        """Releases every segment that no tensor or graph uses. Returns the bytes released."""
        before = self.reserved
        for pool in (self.pool, *self.private_pools.values()):
            if not pool.graphs:
                idle = [segment for segment, _ in pool.free_blocks() if len(segment) == 1]
                pool.segments = [segment for segment in pool.segments if segment not in idle]
                small = pool.small_free - pool.small_free % _PAGE
                pool.small_free -= small
                self.reserved -= small + sum(segment[0].size for segment in idle)
                self.stats.add_segments([-_PAGE] * (small // _PAGE), is_small=True)
                self.stats.add_segments([-segment[0].size for segment in idle], is_small=False)
        return before - self.reserved

    def nested_stats(self) -> dict[str, Any]:
        pools = self.pool, *self.private_pools.values()
        self.stats.set_inactive(
            [room for pool in pools if (room := pool.small_free % _PAGE)],
            [block.size for pool in pools for whole, block in pool.free_blocks() if len(whole) > 1],
        )
        return self.stats.nested()

    def check_capacity(self, size: int) -> None:
        """Raises for a size above the device's capacity, before the host tries to allocate it."""
        if size > self.size:
            raise self._out_of_memory(_round_to_pages(size))

    def _reserve(self, size: int) -> None:
        limit = self.size * self.fraction
        if self.reserved + size > limit:
            self.stats.events["alloc_retries"] += 1
            self.stats.events["sync_all_streams"] += 1
            self._free_cache(self.device)
            if self.reserved + size > limit:
                raise self._out_of_memory(size)
        self.reserved += size
        self.stats.add_segments([size], is_small=size == _PAGE)
        self.peak_reserved = max(self.peak_reserved, self.reserved)

    def _out_of_memory(self, size: int) -> Exception:
        self.stats.events["ooms"] += 1
        self._on_failure(OutOfMemory(self.device, self.size, self.reserved))
        allowed = f"{_readable(self.size * self.fraction)} allowed; " if self.fraction < 1 else ""
        free, cached = self.size - self.reserved, self.reserved - self.allocated
        return torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {_readable(size)}. GPU {self.device} has a "
            f"total capacity of {_readable(self.size)} of which {_readable(free)} is free. "
            f"{allowed}Of the allocated memory {_readable(self.allocated)} is allocated by "
            f"PyTorch, and {_readable(cached)} is reserved by PyTorch but unallocated."
        )


def _round_to_pages(size: int) -> int:
    return size + -size % _PAGE


def _readable(size: float) -> str:
    for unit, name in ((2**30, "GiB"), (MIB, "MiB"), (2**10, "KiB")):
        if size > unit:
            return f"{size / unit:.2f} {name}"
    return f"{size:.0f} bytes"
