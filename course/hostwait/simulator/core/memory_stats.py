"""The counters behind `torch.cuda.memory_stats()`, for one device."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

MIB = 2**20
SMALL = MIB  # Blocks up to this size have a pool of their own.
BLOCK = 512  # CUDA's caching allocator rounds every request up to a multiple of this.

_POOLS = ("all", "small_pool", "large_pool")
_FIGURES = ("current", "peak", "allocated", "freed")
_NAMES = (
    *("allocation", "allocated_bytes", "requested_bytes", "segment", "reserved_bytes"),
    *("inactive_split", "inactive_split_bytes"),
)
_EVENTS = ("alloc_retries", "ooms", "oom_rejections", "sync_all_streams")
_EVENTS_OF_SEGMENTS = {"device_alloc": "allocated", "device_free": "freed"}


class MemoryStats:
    def __init__(self) -> None:
        # The size of each request, negative for a free. Counting them one by one would be slow.
        self.pending: list[int] = []
        self.events = dict.fromkeys(_EVENTS, 0)
        self._counters: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(_zeros)

    def catch_up(self) -> None:
        requests = np.array(self.pending[:], dtype=np.int64)
        del self.pending[: len(requests)]
        signs, sizes = np.sign(requests), abs(requests)
        self._add("allocation", signs, sizes <= SMALL)
        self._add("requested_bytes", requests, sizes <= SMALL)
        self._add("allocated_bytes", signs * (sizes + -sizes % BLOCK), sizes <= SMALL)

    def add_segments(self, sizes: list[int], is_small: bool) -> None:
        """A negative size is a segment that was released."""
        changes, small = np.array(sizes, dtype=np.int64), np.full(len(sizes), is_small)
        self._add("segment", np.sign(changes), small)
        self._add("reserved_bytes", changes, small)

    def set_inactive(self, small: list[int], large: list[int]) -> None:
        """Takes the sizes of the free blocks that share a segment with a tensor."""
        for name, measure in (("inactive_split", len), ("inactive_split_bytes", sum)):
            before = [self._counters[name, pool]["current"] for pool in _POOLS[1:]]
            changes = np.array([measure(small), measure(large)]) - before
            self._add(name, changes, np.array([True, False]))

    def _add(self, name: str, changes: Any, is_small: Any) -> None:
        parts = changes, changes[is_small], changes[~is_small]
        for pool, part in zip(_POOLS, parts, strict=True):
            counter = self._counters[name, pool]
            highest = counter["current"] + int(part.cumsum().max(initial=0))
            counter["peak"] = max(counter["peak"], highest)
            counter["current"] += int(part.sum())
            counter["allocated"] += int(part[part > 0].sum())
            counter["freed"] -= int(part[part < 0].sum())

    def reset_peaks(self) -> None:
        self.catch_up()
        for counter in self._counters.values():
            counter["peak"] = counter["current"]

    def reset_totals(self) -> None:
        self.catch_up()
        self.events = dict.fromkeys(_EVENTS, 0)
        for counter in self._counters.values():
            counter.update(allocated=0, freed=0)

    def nested(self) -> dict[str, Any]:
        """In the form of `memory_stats_as_nested_dict()`."""
        self.catch_up()
        names = {name: name for name in _NAMES}
        names |= {"active": "allocation", "active_bytes": "allocated_bytes"}
        segments = self._counters["segment", "all"]
        return {
            **{
                shown: {pool: dict(self._counters[name, pool]) for pool in _POOLS}
                for shown, name in names.items()
            },
            **{f"num_{event}": count for event, count in self.events.items()},
            **{f"num_{event}": segments[figure] for event, figure in _EVENTS_OF_SEGMENTS.items()},
            "max_split_size": -1,  # No limit, so nothing is oversize.
            "oversize_allocations": _zeros(),
            "oversize_segments": _zeros(),
        }


def _zeros() -> dict[str, int]:
    return dict.fromkeys(_FIGURES, 0)
