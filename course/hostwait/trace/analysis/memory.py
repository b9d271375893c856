"""Computes from a log the device memory in use over time, and which lines held most of it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hostwait.trace.log import Allocate, Free, Log, OutOfMemory
from hostwait.trace.records import Site
from hostwait.trace.replay import Clock


class LineUsage(NamedTuple):
    """The blocks that one line had allocated. `site` is None if they predate the log."""

    site: Site | None
    size: int
    blocks: int


class Usage(NamedTuple):
    """One device's memory. Times are the host's, in microseconds from the start of the log."""

    device: int
    first: int  # The bytes in use at the start.
    peak: int
    moment: float  # The time of the peak or, with `at_failure`, of the failed allocation.
    last: int  # The bytes in use at the end.
    length: float
    holders: tuple[LineUsage, ...]  # At that moment, the largest first.
    # For each equal slice of `length`, at the slice's peak: the bytes of the first few holders, and
    # then those of all other lines together.
    slices: tuple[tuple[int, ...], ...]


class _Change(NamedTuple):
    time: float
    device: int
    site: Site | None
    size: int  # Negative for a free.
    has_failed: bool = False  # Then the size is 0.


def usage(
    log: Log,
    *,
    slices: int = 328,
    named: int = 6,
    device: int | None = None,
    at_failure: bool = False,
) -> Usage:
    """Computes the memory use of `device`, or by default of the device with the highest peak.

    The holders are those at the peak or, with `at_failure`, at the last allocation that failed.
    It reads the log twice, and keeps only the live blocks in memory.
    """
    totals: Counter[int] = Counter()
    peaks: Counter[int] = Counter()
    moments: dict[int, tuple[int, float]] = {}  # The number and the time of a change, by device.
    length = 0.0
    for number, change in enumerate(_changes(log)):
        totals[change.device] += change.size
        length = change.time
        if is_peak := totals[change.device] > peaks[change.device]:
            peaks[change.device] = totals[change.device]
        if change.has_failed if at_failure else is_peak:
            moments[change.device] = number, change.time
    if device is None:
        device = max(peaks, key=peaks.__getitem__, default=0)
    chosen, moment = moments.get(device, (-1, 0.0))

    blocks: Counter[Site | None] = Counter()
    sizes: Counter[Site | None] = Counter()
    held: list[LineUsage] = []
    fullest: list[dict[Site | None, int]] = []
    total = most = 0
    for number, change in enumerate(_changes(log)):
        while len(fullest) <= min(change.time * slices // (length or 1), slices - 1):
            fullest.append(dict(sizes))
            most = total
        if change.device == device and change.size:
            sizes[change.site] += change.size
            blocks[change.site] += 1 if change.size > 0 else -1
            total += change.size
            if not sizes[change.site]:
                del sizes[change.site]
            if total > most:
                most, fullest[-1] = total, dict(sizes)
        if number == chosen:
            held = [LineUsage(site, size, blocks[site]) for site, size in sizes.items()]

    holders = tuple(sorted(held, key=lambda holder: -holder.size))
    rows = [[part.pop(holder.site, 0) for holder in holders[:named]] for part in fullest]
    stacks = tuple((*row, sum(rest.values())) for row, rest in zip(rows, fullest, strict=True))
    first = sum(size for place, size in log.initial_state.blocks.values() if place == device)
    return Usage(device, first, peaks[device], moment, totals[device], length, holders, stacks)


def _changes(log: Log) -> Iterator[_Change]:
    """Yields each allocation and free, then a change of size 0 at the time the host finished."""
    clock = Clock(log.start, log.initial_state)
    live: dict[int, tuple[int, Site | None, int]] = {}
    for block, (device, size) in log.initial_state.blocks.items():
        live[block] = device, None, size
        yield _Change(0.0, device, None, size)
    for entry in log:
        if type(entry) is Allocate:
            # One holder for a line, whichever library function it called.
            live[entry.block] = made = entry.stream[0], Site(*entry.site[:3]), entry.size
            yield _Change(clock.now - log.start, *made)
        elif type(entry) is OutOfMemory:
            yield _Change(clock.now - log.start, entry.device, None, 0, has_failed=True)
        elif type(entry) is not Free:
            clock.apply(entry)
        elif freed := live.pop(entry.block, None):
            yield _Change(clock.now - log.start, freed[0], freed[1], -freed[2])
    yield _Change(clock.now - log.start, 0, None, 0)
