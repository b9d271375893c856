"""The counters behind `torch.cuda.memory_stats()`, for one device."""

from collections import defaultdict
from itertools import accumulate
from typing import Any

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
        requests = self.pending[:]
        del self.pending[: len(requests)]
        small = [size for size in requests if -SMALL <= size <= SMALL]
        large = [size for size in requests if not -SMALL <= size <= SMALL]
        for pool, sizes in zip(_POOLS, (requests, small, large), strict=True):
            rounded = [size + -size % BLOCK if size > 0 else size - size % BLOCK for size in sizes]
            self._add("allocation", pool, _signs(sizes))
            self._add("requested_bytes", pool, sizes)
            self._add("allocated_bytes", pool, rounded)

    def add_segments(self, sizes: list[int], is_small: bool) -> None:
        """A negative size is a segment that was released."""
        for pool in ("all", "small_pool" if is_small else "large_pool"):
            self._add("segment", pool, _signs(sizes))
            self._add("reserved_bytes", pool, sizes)

    def set_inactive(self, small: list[int], large: list[int]) -> None:
        """Takes the sizes of the free blocks that share a segment with a tensor."""
        for name, measure in (("inactive_split", len), ("inactive_split_bytes", sum)):
            for pool, sizes in (("small_pool", small), ("large_pool", large)):
                change = measure(sizes) - self._counters[name, pool]["current"]
                self._add(name, pool, [change])
                self._add(name, "all", [change])

    def _add(self, name: str, pool: str, changes: list[int]) -> None:
        counter, net = self._counters[name, pool], sum(changes)
        added = (sum(map(abs, changes)) + net) // 2
        counter["peak"] = max(counter["peak"], *accumulate(changes, initial=counter["current"]))
        counter["current"] += net
        counter["allocated"] += added
        counter["freed"] += added - net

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


def _signs(sizes: list[int]) -> list[int]:
    return [1 if size > 0 else -1 for size in sizes if size]


def _zeros() -> dict[str, int]:
    return dict.fromkeys(_FIGURES, 0)
