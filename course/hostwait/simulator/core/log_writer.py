"""Appends entries to the log, and passes them to the clock and the race finder.

Batches take half the time of single entries. So launches, allocations and frees are buffered in
`pending` until there are many, or until the program asks for a time or a trace.
"""

import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from hostwait import forks
from hostwait.trace import sites
from hostwait.trace.log import Entry, Log, Stream, Sync, Window
from hostwait.trace.races import messages
from hostwait.trace.races.finder import MAX_VIEWS, MemoryUse, Race, RaceFinder
from hostwait.trace.records import UNKNOWN_RACE, Finding, FindingKind, Launch, Site
from hostwait.trace.replay import Clock
from hostwait.trace.trace import Trace

_BATCH = 256
_MAX_UNREAD = 3_000_000  # Entries kept for a race finder that may never be needed.
_TOO_MANY_VIEWS = f"Only the last {MAX_VIEWS:,} views of a tensor that a stream used are compared."
_UNSEEN_READS = (
    "This copy goes to memory that an earlier NumPy array can read, and such reads are not seen. "
    "Call .numpy() after you have waited for the copy."
)
_SELECTS_A_STREAM = re.compile(r"(?:cuda\.stream\(|^with )(?:self\.)?([\w.\[\]]+)[):]")


class LogWriter:
    def __init__(self) -> None:
        self._new_lock()
        forks.reset_in_child(self._new_lock)  # A DataLoader can fork while the lock is held.
        self.reset()

    def _new_lock(self) -> None:
        self._lock = threading.RLock()
        self._flushing = False

    def reset(self) -> None:
        self.log = Log()
        self.clock = Clock()
        on_unknown = partial(self.report_unknown_race, why=_TOO_MANY_VIEWS)
        self.races = RaceFinder(self._report_race, on_unknown)
        self.traces = self.clock.traces
        # Any thread, and the garbage collector, may append to this at any moment.
        self.pending: list[Entry] = []
        self.batch = _BATCH
        self.has_streams = False  # Whether any stream but the default ones is in use.
        self.stream_names: dict[Stream, str] = {}
        self._may_race = False
        # Each checks one upload for a write through NumPy, and returns True when it is finished.
        self.numpy_checks: deque[Callable[..., bool]] = deque()
        # The line of each download whose target an existing NumPy array can read, by block.
        self.unseen_reads: dict[int, Site] = {}

    @property
    def now(self) -> float:
        self.flush()
        return self.clock.now

    def emit(self, entry: Entry) -> None:
        """Adds an entry, and brings the clock, the traces and the races up to date."""
        if self.numpy_checks and type(entry) is Sync:
            self.check_numpy_writes()
        self.pending.append(entry)
        self.flush()

    def check_numpy_writes(self) -> None:
        """Logs writes through NumPy. It must run before the host learns that an upload is done."""
        with self._lock:
            for _ in range(len(self.numpy_checks)):
                check = self.numpy_checks.popleft()
                if self.races.in_flight and not check():
                    self.numpy_checks.append(check)

    def flush(self) -> None:
        with self._lock:
            if self._flushing or not self.pending:
                return
            self._flushing = True
            try:
                entries = self.pending[:]
                del self.pending[: len(entries)]
                self.log.extend(entries)
                if self._may_race:
                    for entry in entries:
                        self.clock.apply(entry)
                        self.races.apply(entry)
                    if not self.traces:
                        self.log.forget()
                else:
                    self.clock.apply_all(entries)
            finally:
                self._flushing = False
            if not (self._may_race or self.traces) and len(self.log) > _MAX_UNREAD:
                self.start_race_finder()

    def start_race_finder(self, between_streams: bool = False) -> None:
        """Starts the race finder on the log so far. A race needs pinned memory or a stream."""
        with self._lock:
            if not self._may_race:
                self.flush()
                self._may_race = True
                for entry in self.log:
                    self.races.apply(entry)
            if between_streams:
                self.has_streams = True
                self.batch = 1  # Report a race as soon as its line has run.

    def name_stream(self, stream: Stream) -> None:
        """Takes the stream's name from the user's `with` statement that is selecting it.

        It reads the source, because a look at the frame's variables would keep tensors alive.
        """
        site = sites.here()
        names = _SELECTS_A_STREAM.findall(site.source)
        if stream[1] and site.line and not site.via and len(names) == 1:
            for known in (self.stream_names, *(trace.stream_names for trace in self.traces)):
                known[stream] = names[0]

    def _report_race(self, race: Race) -> None:
        for findings in findings_without(race.kind, race.freed or race.later.site, self.traces):
            between = self._when(race.earlier) + self._when(race.later)
            findings.append(messages.explain(race, between, self.stream_names))

    def report_unknown_race(self, site: Site, why: str) -> None:
        """Notes that a race on this line would be missed, so that `--strict` does not pass."""
        note = f"{UNKNOWN_RACE} at {site.file}:{site.line}. {why}"
        for trace in self.traces:
            trace.seeks_findings = False
            if note not in trace.notes:
                trace.notes.append(note)

    def _when(self, use: MemoryUse) -> tuple[Launch | float, ...]:
        if use.stream is None:
            return (self.clock.now,)
        launch = self.clock.recent(use.stream, self.races.launches(use.stream) - use.number)
        return (launch,) if launch else ()

    @contextmanager
    def writing(self, trace: Trace) -> Iterator[None]:
        stop = ExitStack()
        with self._lock:
            trace.log = window = Window(self.log, self.flush, self.now, self.clock.initial_state())
            stop.enter_context(self.clock.writing(trace))
            trace.launches.catch_up = self.flush
            stop.callback(setattr, trace.launches, "catch_up", None)
            stop.callback(window.close)
        try:
            yield
        finally:
            with self._lock, stop:
                self.check_numpy_writes()
                while self.unseen_reads:
                    self.report_unknown_race(self.unseen_reads.popitem()[1], _UNSEEN_READS)


def findings_without(kind: FindingKind, site: Site, traces: list[Trace]) -> list[list[Finding]]:
    """Returns the `findings` of each trace that does not list this kind for this line yet."""
    return [
        trace.findings
        for trace in traces
        if not any(known.kind is kind and known.site[:2] == site[:2] for known in trace.findings)
    ]
