"""Finds the waits that also prevent a race, so that no report tells its reader to remove one."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hostwait.trace.log import Entry, EventRecord, Kernel, Log, Stream, StreamWaitEvent, Sync, Touch
from hostwait.trace.races.finder import Race, RaceFinder
from hostwait.trace.records import WaitKind


class PreventedRace(NamedTuple):
    """The race that a group of waits prevents. `race` is None if one is possible but not known."""

    race: Race | None


def needed_waits(log: Log, groups: Sequence[int]) -> dict[int, PreventedRace]:
    """Finds the groups of waits that must not be removed. `groups` has each wait's group number.

    A log of the simulator says which memory each kernel uses. All other groups can then be
    removed, alone or together, with no new race. Other logs do not say, so the result has every
    synchronize call that may order two streams, or a copy and the host.

    For example, `needed_waits(trace.log, [0] * len(trace.waits))` is empty if no wait is needed.
    """
    if not groups:
        return {}
    streams, has_regions, has_touches = set(), False, False
    for entry in log:
        if type(entry) is Kernel:
            streams.add(entry.stream)
            has_regions = has_regions or bool(entry.reads or entry.writes)
        has_touches = has_touches or type(entry) is Touch
    if not has_regions:
        return dict.fromkeys(_may_order(log, groups), PreventedRace(None))
    needed: dict[int, PreventedRace] = {}
    # One race can hide another, so look again until there is no new one.
    while (len(streams) > 1 or has_touches) and _add_needed(log, groups, needed):
        pass
    return needed


def _with_groups(log: Log, groups: Sequence[int]) -> Iterator[tuple[Entry, int | None]]:
    numbers = iter(groups)
    for entry in log:
        is_wait = type(entry) is Sync and entry.cause is not None
        yield entry, next(numbers, None) if is_wait else None


def _add_needed(log: Log, groups: Sequence[int], needed: dict[int, PreventedRace]) -> bool:
    """Looks for races without the waits that are not yet in `needed`. Returns whether it grew."""
    before = len(needed)
    # For each stream, the launches that the host knew to be done after each wait, and its group.
    done: defaultdict[Stream, list[tuple[int, int | None]]] = defaultdict(list)

    def mark_needed(race: Race) -> None:
        waits = done.get(race.earlier.stream, []) if race.earlier.stream else []
        first = bisect_left(waits, race.earlier.number, key=lambda wait: wait[0])
        if first < len(waits) and (group := waits[first][1]) is not None:
            needed.setdefault(group, PreventedRace(race))

    with_all_waits, without = RaceFinder(lambda race: None), RaceFinder(mark_needed)
    for entry, group in _with_groups(log, groups):
        if group is None or group in needed:
            without.apply(entry)
        if type(entry) is Kernel:
            with_all_waits.apply(Kernel(entry.op, entry.stream, 0.0))
        elif isinstance(entry, EventRecord | StreamWaitEvent | Sync):
            with_all_waits.apply(entry)
        if type(entry) is Sync:
            for stream, count in with_all_waits.known_done.items():
                if not done[stream] or count > done[stream][-1][0]:
                    done[stream].append((count, group))
    return len(needed) > before


def _may_order(log: Log, groups: Sequence[int]) -> Iterator[int]:
    """Explicit waits that end a non-blocking copy, or that separate work on different streams."""
    busy: set[Stream] = set()  # The streams with launches since the last wait.
    ended: list[tuple[int, set[Stream]]] = []  # The last explicit wait, and what it waited for.
    copies, last = 0, None
    for entry, group in _with_groups(log, groups):
        if type(entry) is Kernel:
            yield from (wait for wait, streams in ended if streams - {entry.stream})
            busy.add(entry.stream)
            copies, last = copies + entry.is_copy, entry
        elif type(entry) is Sync and entry.cause and group is not None:
            if entry.cause.kind is not WaitKind.EXPLICIT:
                copies -= bool(last and last.is_copy)  # That copy was this wait's own.
            elif busy:
                yield from [group] * (copies > 0)
                ended, busy, copies = [(group, busy)], set(), 0
            last = None
