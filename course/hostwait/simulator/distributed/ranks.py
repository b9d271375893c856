"""Runs a function once for each rank, each with a machine of its own.

Ranks are threads that take turns, so a run is always the same and needs no socket. In each round
every rank runs to its next collective. By then it is plain whether they agree, so nothing can hang.
"""

import ctypes
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist

from hostwait.simulator import session, torch_private
from hostwait.simulator.core.machine import machine
from hostwait.simulator.distributed import collectives
from hostwait.simulator.distributed.collectives import Request
from hostwait.simulator.distributed.process_group import SimulatedGroup, refuse
from hostwait.simulator.findings import FindingDetector, detector
from hostwait.trace.trace import Trace

_WORTH_A_NOTE = 100.0  # Microseconds.
_TIME_TO_STOP = 5.0  # Real seconds, for a rank that is interrupted.


class _RankStopped(BaseException):
    """Unwinds a rank when another has failed."""


class _Rank:
    def __init__(self, number: int, size: int, body: Callable[[int], Any], trace: Trace) -> None:
        self.number, self.trace = number, trace
        self.request: Request | None = None
        self.reply: float | BaseException = 0.0
        self.result: Any = None
        self.error: BaseException | None = None
        self.ended = False
        self.held_up: Counter[int] = Counter()  # Whole microseconds, by the rank that came last.
        self._group: SimulatedGroup | None = None
        self._machine, self._watch = dict(vars(machine)), vars(FindingDetector())
        self._random = torch.Generator().manual_seed(torch.initial_seed() + number).get_state()
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(
            target=self._run, args=(size, body), name=f"rank {number}", daemon=True
        )

    def take_turn(self) -> None:
        """Runs to the next collective or to the end, with all that a process would own in place."""
        with ExitStack() as undo:
            for owner, state in ((machine, self._machine), (detector, self._watch)):
                undo.callback(setattr, owner, "__dict__", vars(owner))
                owner.__dict__ = state
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_rng_state(self._random)
            undo.callback(setattr, dist.group, "WORLD", None)
            dist.group.WORLD = self._group
            try:
                self._go.release() if self._thread.ident else self._thread.start()
                self._paused.acquire()
            except BaseException:
                self._interrupt()
                raise
            self._random = torch.get_rng_state()

    def stop(self) -> None:
        if self._thread.ident and not self.ended:
            self.reply = _RankStopped()
            self.take_turn()

    def _interrupt(self) -> None:
        """Ctrl+C reaches only the main thread, and the rank may be in a loop without end."""
        self.reply, self.ended = _RankStopped(), True
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_RankStopped))
        self._go.release()
        if self._thread.ident:
            self._thread.join(_TIME_TO_STOP)

    def _run(self, size: int, body: Callable[[int], Any]) -> None:
        try:
            machine.reset()
            machine.devices_listed = 1
            dist.group.WORLD = self._group = SimulatedGroup(self.number, size, self._meet)
            with torch_private.listed_as_nccl(self._group), session.recording(self.trace):
                self.result = body(self.number)
        except BaseException as error:
            self.error = error
        finally:
            self.request, self.ended = None, True
            self._paused.release()

    def _meet(self, request: Request) -> float:
        if threading.current_thread() is not self._thread:
            raise RuntimeError("A simulated rank can call collectives only from its own thread.")
        if not isinstance(self.reply, BaseException):
            self.request = request
            self._paused.release()
            self._go.acquire()
            self.request = None
        if isinstance(self.reply, BaseException):
            raise self.reply
        return self.reply


def run(body: Callable[[int], Any], traces: Sequence[Trace]) -> list[Any]:
    """What `body` returns on each rank. There is one for each trace, which records it."""
    if dist.is_initialized():
        raise RuntimeError(
            "hostwait.run_ranks makes a process group of its own, and there is one already. Call "
            "it outside any rank, and after torch.distributed.destroy_process_group()."
        )
    with session.simulate(), _as_if_launched(), ExitStack() as undo:
        machine.report_unknown("run_ranks")  # A trace around this call does not see the ranks.
        machine.flush()
        ranks = [_Rank(number, len(traces), body, trace) for number, trace in enumerate(traces)]
        for rank in ranks:
            undo.callback(rank.stop)
        number = 1
        while _round(ranks, number):
            number += 1
    for rank in ranks:
        rank.trace.notes += [
            f"Its collectives spent {time / 1000:.1f} simulated ms waiting for rank {last}."
            for last, time in rank.held_up.most_common()
            if time >= _WORTH_A_NOTE
        ]
    return [rank.result for rank in ranks]


def _round(ranks: list[_Rank], number: int) -> bool:
    """Brings every rank to its next collective, and performs it. False once all have returned."""
    for rank in ranks:
        rank.take_turn()
        if rank.error is not None:
            rank.error.add_note(f"This happened on rank {rank.number}.")
            raise rank.error
    waiting = {rank: rank.request for rank in ranks if rank.request}
    if not waiting:
        return False
    if error := collectives.mismatch([rank.request for rank in ranks], number):
        # Raised in a rank, it gains a traceback to the call. It counts even if the rank catches it.
        first = next(iter(waiting))
        first.reply = error
        first.take_turn()
        raise error
    last = max(ranks, key=lambda rank: waiting[rank].ready_at)
    start = waiting[last].ready_at
    end = start + collectives.perform(list(waiting.values()))
    for rank, request in waiting.items():
        rank.reply = end
        rank.held_up[last.number] += round(start - request.ready_at)
    return True


@contextmanager
def _as_if_launched() -> Iterator[None]:
    """A script's own lines for joining and leaving the group may stay in."""
    with ExitStack() as undo:
        for owner, name, value in (
            (dist, "init_process_group", lambda *args, **kwargs: None),
            (dist, "destroy_process_group", lambda *args, **kwargs: None),
            (dist, "new_group", refuse("further groups")),
            (
                torch.nn.parallel.DistributedDataParallel,
                "__init__",
                refuse("DistributedDataParallel"),
            ),
            (torch.cuda.nccl, "version", lambda: (0, 0, 0)),  # torch logs it with every error.
        ):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
