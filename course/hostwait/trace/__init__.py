"""The record of what the host and the device did. Pictures, checks and audits all read it.

Times are in microseconds. They are simulated unless `Trace.simulated` is false.
"""

from __future__ import annotations

import operator
from abc import abstractmethod
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar, overload

if TYPE_CHECKING:
    from hostwait.trace.footprint import Footprint
    from hostwait.trace.log import Log, OutOfMemory
    from hostwait.trace.verdict import Objection


class _Kind(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


class WaitKind(_Kind):
    SCALAR_READ = "scalar-read"
    COPY_TO_HOST = "copy-to-host"
    BLOCKING_COPY_TO_DEVICE = "blocking-copy-to-device"
    DATA_DEPENDENT_SHAPE = "data-dependent-shape"
    ERROR_CHECK = "error-check"
    EXPLICIT = "explicit"


class FindingKind(_Kind):
    GRAPH_RETENTION = "graph-retention"
    DATA_CUTS_GRADIENT = "data-cuts-gradient"
    DATA_MUTATES_SAVED_TENSOR = "data-mutates-saved-tensor"
    READ_BEFORE_READY = "read-before-ready"
    STREAM_RACE = "stream-race"
    WRITE_BEFORE_UPLOAD = "write-before-upload"
    FREED_WHILE_IN_USE = "freed-while-in-use"
    FREED_BEFORE_REPLAY = "freed-before-replay"


RACES = frozenset(
    {
        FindingKind.READ_BEFORE_READY,
        FindingKind.STREAM_RACE,
        FindingKind.WRITE_BEFORE_UPLOAD,
        FindingKind.FREED_WHILE_IN_USE,
        FindingKind.FREED_BEFORE_REPLAY,
    }
)


UNKNOWN_RACE = "It is unknown whether there is a race"  # How a trace's note of that begins.
GRAPH_REPLAY = "graph replay"  # The `op` of the one launch that runs all of a graph's kernels.


class Site(NamedTuple):
    """The user's own line. A profiler trace may not know it."""

    file: str | None = None  # A path, or "Cell In[7]" in a notebook.
    line: int | None = None
    source: str = ""  # The line's text, stripped.
    via: str = ""  # The library function that the line called, if the event was inside one.


class Frame(NamedTuple):
    """One call on the way from the user's line to a wait."""

    file: str
    line: int
    function: str
    source: str = ""  # The whole statement, as it was when it ran.


class Cause(NamedTuple):
    """A wait without its times. Those of a loop all have the same one."""

    kind: WaitKind
    op: str
    site: Site = Site()
    why: str = ""
    instead: str = ""
    scope: str = "stream"
    path: tuple[Frame, ...] = ()
    label: str = ""
    grad: bool = True


class _Located:
    __slots__ = ()
    site: Site

    @property
    def file(self) -> str | None:
        return self.site.file

    @property
    def line(self) -> int | None:
        return self.site.line


@dataclass(frozen=True, slots=True)
class Wait(_Located):
    """The host stood still from `start` to `end`, until the device had caught up."""

    kind: WaitKind
    op: str
    site: Site
    start: float
    end: float
    why: str = field(default="", repr=False)
    instead: str = field(default="", repr=False)
    scope: str = field(default="stream", repr=False)  # "stream", "event" or "device"
    path: tuple[Frame, ...] = field(default=(), repr=False)  # From the user's line inwards.
    label: str = field(default="", repr=False)  # The innermost `record_function` range.
    grad: bool = field(default=True, repr=False)  # Whether autograd was recording.

    @classmethod
    def of(cls, cause: tuple, start: float, end: float) -> Wait:
        kind, op, site, *rest = cause
        return cls(kind, op, site, start, end, *rest)

    @property
    def cause(self) -> Cause:
        texts = self.why, self.instead, self.scope
        return Cause(self.kind, self.op, self.site, *texts, self.path, self.label, self.grad)

    @property
    def origin(self) -> Frame | None:
        """The innermost line of Python, in a library or not."""
        return self.path[-1] if self.path else None


@dataclass(frozen=True, slots=True)
class Finding(_Located):
    """A fault that raises no error on a GPU."""

    kind: FindingKind
    site: Site
    why: str = field(default="", repr=False)
    instead: str = field(default="", repr=False)
    other: Site | None = field(default=None, repr=False)  # The earlier line of a race.
    # The two sides of a race: each a launch, or the time at which the host touched the memory.
    between: tuple[Launch | float, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Unknown(_Located):
    """A line ran an operator that may or may not wait on CUDA. Listed once a line."""

    op: str
    site: Site


class HostWork(NamedTuple):
    """A named stretch of work on the host, such as loading a batch."""

    label: str
    start: float
    end: float


class StepMark(NamedTuple):
    """An optimizer finished a step, after this many of the trace's waits and launches."""

    label: str
    time: float
    waits: int
    launches: int


COLLECTIVE_PREFIX = "nccl:"  # A collective's launch is named as torch.profiler names it.


class Launch(NamedTuple):
    """The host queued a kernel or a copy, and the device ran it from `start` to `end`."""

    op: str
    device: int
    stream: int  # 0 is the default stream.
    is_copy: bool
    host_start: float
    host_end: float
    start: float
    end: float


_Record = TypeVar("_Record")


class _Packed(Sequence[_Record]):
    """A list of records that differ mostly in their times. An audit may hold millions."""

    _TIMES: ClassVar[int]  # For each record.
    catch_up: Callable[[], None] | None = None  # Adds what a recording still owes.

    def __init__(self, records: Iterable[_Record] = ()) -> None:
        self._heads: list[tuple] = []
        self._head_numbers: dict[tuple, int] = {}
        self._numbers = array("I")
        self._times = array("d")
        for record in records:
            self.append(record)

    @abstractmethod
    def append(self, record: _Record) -> None: ...

    @abstractmethod
    def _unpack(self, head: tuple, times: Sequence[float]) -> _Record: ...

    def pack(self, head: tuple, times: tuple[float, ...]) -> None:
        """`append` for a caller in a hurry: a record's other fields, and then its times."""
        number = self._head_numbers.get(head)
        if number is None:
            number = self._head_numbers[head] = len(self._heads)
            self._heads.append(head)
        self._times.extend(times)
        self._numbers.append(number)

    def __len__(self) -> int:
        if self.catch_up is not None:
            self.catch_up()
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> _Record: ...

    @overload
    def __getitem__(self, index: slice) -> list[_Record]: ...

    def __getitem__(self, index: int | slice) -> _Record | list[_Record]:
        chosen = range(len(self))[index]
        return self._at(chosen) if isinstance(chosen, int) else list(map(self._at, chosen))

    def _at(self, index: int) -> _Record:
        first = self._TIMES * index
        times = self._times[first : first + self._TIMES]
        return self._unpack(self._heads[self._numbers[index]], times)

    def __iter__(self) -> Iterator[_Record]:
        return map(self._at, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | _Packed):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return repr(list(self))


class Launches(_Packed[Launch]):
    _TIMES = 4

    def append(self, record: Launch | tuple) -> None:
        self.pack(record[:4], record[4:])

    def _unpack(self, head: tuple, times: Sequence[float]) -> Launch:
        return Launch._make((*head, *times))

    @property
    def starts(self) -> array[float]:
        return self._times[2 : 4 * len(self) : 4]

    @property
    def ends(self) -> array[float]:
        return self._times[3 : 4 * len(self) : 4]


class Waits(_Packed[Wait]):
    _TIMES = 2

    def append(self, record: Wait) -> None:
        self.pack(record.cause, (record.start, record.end))

    def _unpack(self, head: tuple, times: Sequence[float]) -> Wait:
        return Wait.of(head, times[0], times[1])

    def tally(self) -> Counter[Cause]:
        counts = Counter(self._numbers).items()
        return Counter({Cause._make(self._heads[number]): count for number, count in counts})

    def sort(self, *, key: Callable[[Wait], float]) -> None:
        vars(self).update(vars(Waits(sorted(self, key=key))))


@dataclass(eq=False, repr=False)
class Trace:
    """Everything that happened while the host's clock went from `start` to `end`."""

    simulated: bool = True
    start: float = 0.0
    end: float = 0.0
    launches: Launches = field(default_factory=Launches)
    waits: Waits = field(default_factory=Waits)
    findings: list[Finding] = field(default_factory=list)
    unknown: list[Unknown] = field(default_factory=list)
    gaps: list[Objection] = field(default_factory=list)  # Why a GPU may do something else.
    seeks_findings: bool = True  # False if its source cannot look for all of them.
    host_work: list[HostWork] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Such as "torch.compile ran eagerly".
    backlog: list[Launch] = field(default_factory=list)  # Queued before `start`, ended after it.
    steps: list[StepMark] = field(default_factory=list)
    labels: list[HostWork] = field(default_factory=list)  # `record_function` ranges, as they end.
    # What the program calls its streams, by device and number.
    stream_names: dict[tuple[int, int], str] = field(default_factory=dict)
    peak_bytes: dict[int, int] = field(default_factory=dict)  # By device.
    out_of_memory: OutOfMemory | None = None  # The last allocation that failed.
    footprint: Footprint | None = None  # What held the peak. Only the hollow runtime knows.
    host_ops: int = 0  # Calls to torch that computed on host tensors, or read one.
    log: Log | None = None  # What was asked. The times above are its replay.

    def device_idle(self) -> Iterator[tuple[float, float]]:
        """The stretches up to `finish` in which no stream had work running, in order."""
        starts, ends = self.launches.starts, self.launches.ends
        starts.extend([self.finish, *(launch.start for launch in self.backlog)])
        ends.extend([self.start, *(launch.end for launch in self.backlog)])
        # Nothing runs between the nth end and the next start, if that start is the later one.
        for end, start in zip(_sorted(ends), _sorted(starts), strict=True):
            if start > max(end, self.start):
                yield max(end, self.start), start

    def device_busy(self) -> list[tuple[float, float]]:
        """The stretches in which any stream had work running, in order."""
        edges = [self.start, *(time for gap in self.device_idle() for time in gap), self.finish]
        spans = zip(edges[::2], edges[1::2], strict=True)
        return [(start, end) for start, end in spans if end > start]

    @property
    def finish(self) -> float:
        """When the host and the device had both finished."""
        ends = [self.end, *(launch.end for launch in self.backlog)]
        if self.waits:  # A trace that is still being recorded has no end yet.
            ends.append(self.waits[-1].end)
        return max(*ends, max(self.launches.ends, default=self.end))

    @property
    def host_ms(self) -> float:
        """How long the host took to get through the code."""
        return (self.end - self.start) / 1000

    @property
    def total_ms(self) -> float:
        """How long until the host and the device had both finished."""
        return (self.finish - self.start) / 1000

    @property
    def blocked_ms(self) -> float:
        """How long the host spent in waits."""
        return sum(wait.end - wait.start for wait in self.waits) / 1000

    @property
    def idle_ms(self) -> float:
        """How much of `total_ms` the device had nothing to run."""
        return sum(end - start for start, end in self.device_idle()) / 1000


def _sorted(times: array[float]) -> array[float]:
    import numpy as np  # Not at the top: commands that only read results start faster without it.

    np.frombuffer(times).sort()  # In place: sorted() would box every number.
    return times
