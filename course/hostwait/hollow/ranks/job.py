"""Passes messages between the running ranks through a folder, and notices when they would hang."""

from __future__ import annotations

import os
import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

MAX_RANKS = 8
_CHECK_EVERY_S = 0.5  # A launcher stops the other ranks sooner than this when one has crashed.
_MAX_CHECKS = 6  # Gives ranks that are not part of a hang time to reach their next call.


class Hang(Exception):
    """On GPUs, the job would hang here."""


class CollectiveCall(NamedTuple):
    """One rank's side of a collective, or of a send and its receive."""

    signature: str  # What the ranks must agree on.
    text: str  # Such as "all_reduce(4 x float32, SUM) at train.py:9".


class Ticket(NamedTuple):
    call: CollectiveCall
    messages: dict[int, str]  # The name of the file that each other rank has to write.


class _RankState(NamedTuple):
    text: str = ""  # Describes the rank's latest call.
    awaited: tuple[tuple[int, str], ...] = ()
    has_ended: bool = False


def ranks_to_run(size: int) -> list[int]:
    return list(range(size)) if size <= MAX_RANKS else [0, size - 1]


def register(folder: Path, rank: int, process: int) -> None:
    _write(folder / f"process-{rank}", process)


class Job:
    """One rank's view of a job, of which the ranks in `running` have a process."""

    def __init__(self, folder: Path, rank: int, running: Sequence[int]) -> None:
        self.folder, self.rank, self.running = folder, rank, running
        self._counts: Counter[str] = Counter()
        register(folder, rank, os.getpid())

    def post(
        self, channel: str, members: Sequence[int], call: CollectiveCall, values: Any = None
    ) -> Ticket:
        """Announces this rank's next call on `channel` to the other running `members`."""
        self._counts[channel] += 1
        name = f"{channel}-{self._counts[channel]}"
        others = [rank for rank in self.running if rank != self.rank and rank in members]
        self._publish(_RankState(call.text))
        if others:
            draft = self.folder / f"{name}-{self.rank}"
            draft.write_bytes(pickle.dumps((call, values)))
            for rank in others:  # Each reader removes its own link.
                os.link(draft, f"{draft}-{rank}")
            draft.unlink()
        return Ticket(call, {rank: f"{name}-{rank}-{self.rank}" for rank in others})

    def collect(self, ticket: Ticket, blocks_rank: bool = True) -> dict[int, Any]:
        """Waits for the others' side of the call, and returns their values. May raise `Hang`.

        A background thread that waits does not block its rank, whose main thread can still go on.
        """
        self._wait(ticket, blocks_rank)
        calls, values = {self.rank: ticket.call}, {}
        for rank, name in ticket.messages.items():
            calls[rank], values[rank] = pickle.loads((self.folder / name).read_bytes())
            (self.folder / name).unlink()
        if len({call.signature for call in calls.values()}) > 1:
            self.fail(
                "The job would hang or get wrong values, because its ranks make different calls.",
                {rank: f"called {call.text}" for rank, call in calls.items()},
            )
        return values

    def fail(self, headline: str, actions: dict[int, str]) -> None:
        """Raises `Hang`. All ranks use the message of the rank that gets here first."""
        alike = defaultdict(list)
        for rank, action in sorted(actions.items()):
            alike[action].append(str(rank))
        lines = (f"Rank{'s' * (len(r) > 1)} {', '.join(r)} {text}." for text, r in alike.items())
        _write(draft := self.folder / f"hang-{self.rank}", " ".join([headline, *lines]))
        with suppress(FileExistsError):
            os.link(draft, self.folder / "hang")
        raise Hang(_read(self.folder / "hang"))

    def _wait(self, ticket: Ticket, blocks_rank: bool) -> None:
        awaited = tuple(ticket.messages.items())
        pause, next_check = 0.0001, time.monotonic() + _CHECK_EVERY_S
        earlier, checks, is_published = None, 0, False
        while self._missing(awaited):
            if text := _read(self.folder / "hang"):
                raise Hang(text)
            time.sleep(pause := min(2 * pause, 0.005))
            if time.monotonic() < next_check:
                continue
            next_check = time.monotonic() + _CHECK_EVERY_S
            if blocks_rank and not is_published:
                self._publish(_RankState(ticket.call.text, awaited))
                is_published = True
            states = {rank: self._state_of(rank) for rank in self.running}
            states[self.rank] = _RankState(ticket.call.text, self._missing(awaited))
            # The states are not read at one instant, so they count only if they have not changed.
            stuck = self._stuck_behind(self.rank, states, () if blocks_rank else None)
            checks, earlier = (checks + 1 if stuck and stuck == earlier else 0), stuck
            all_stopped = all(state.awaited or state.has_ended for state in states.values())
            if checks >= (2 if all_stopped else _MAX_CHECKS):
                actions = {rank: _describe(state) for rank, state in states.items()}
                self.fail("The job would hang, because a call is missing on some ranks.", actions)
        if is_published:
            self._publish(_RankState(ticket.call.text))

    def _stuck_behind(
        self, rank: int, states: dict[int, _RankState], chain: tuple[int, ...] | None
    ) -> list[_RankState]:
        """The states along a chain of waits that ends at an ended rank, or forms a cycle."""
        if states[rank].has_ended or (chain and rank in chain):
            return [states[rank]]
        for other, _ in states[rank].awaited:
            if chain is None and not states[other].has_ended:
                continue
            if rest := self._stuck_behind(other, states, (*(chain or ()), rank)):
                return [states[rank], *rest]
        return []

    def _missing(self, awaited: tuple[tuple[int, str], ...]) -> tuple[tuple[int, str], ...]:
        return tuple((rank, name) for rank, name in awaited if not (self.folder / name).exists())

    def _publish(self, state: _RankState) -> None:
        _write(self.folder / f"state-{self.rank}", state)

    def _state_of(self, rank: int) -> _RankState:
        process = _read(self.folder / f"process-{rank}")
        has_ended = process is not None and not _is_alive(process)
        state = _read(self.folder / f"state-{rank}") or _RankState()
        return _RankState(state.text, () if has_ended else self._missing(state.awaited), has_ended)


def _describe(state: _RankState) -> str:
    if state.awaited:
        return f"waited in {state.text}"
    last = f"after {state.text}" if state.text else "before any collective"
    return f"{'ended' if state.has_ended else 'went on'} {last}"


def _is_alive(process: int) -> bool:
    try:
        status = Path(f"/proc/{process}/stat").read_bytes()
    except OSError:
        return False
    return status.rpartition(b")")[2].split()[0] != b"Z"


def _write(path: Path, value: object) -> None:
    # Not `atomic_write`: two processes may write one file at once, so each needs its own draft.
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    draft.write_bytes(pickle.dumps(value))
    draft.replace(path)


def _read(path: Path) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except FileNotFoundError:
        return None
