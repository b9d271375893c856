"""Counts what a block of code asks of the hollow runtime, for tests and conformance."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hostwait.hollow.driver.runtime import EventKind
from hostwait.hollow.recording.machine import (
    AllocatedBlock,
    KernelLaunch,
    Listener,
    OperatorCall,
    Stall,
    Stream,
    machine,
)


@dataclass
class Counts(Listener):
    stalls: list[Stall] = field(default_factory=list)
    launches: int = 0  # Kernels, memsets, library calls and replays of a graph.
    copies: int = 0
    # Waits inside these calls cannot be detected.
    library_calls: list[str] = field(default_factory=list)
    peak_bytes: int = 0  # Peak allocated memory, above the level at the start.
    placeholder_reads: int = 0
    _bytes: int = field(default=0, repr=False)

    @property
    def waits(self) -> int:
        """The calls that made the host wait, however many synchronizes each made."""
        return sum(not stall.continues for stall in self.stalls)

    def launched(self, launch: KernelLaunch) -> None:
        if launch.kind > EventKind.LIBRARY:
            self.copies += 1
        else:
            self.launches += 1
        if launch.kind == EventKind.LIBRARY:
            self.library_calls.append(launch.name)

    def replayed(self, launches: list[KernelLaunch], stream: Stream) -> None:
        self.launches += 1

    def stalled(self, stall: Stall) -> None:
        self.stalls.append(stall)

    def allocated(self, block: AllocatedBlock) -> None:
        self._bytes += block.size
        self.peak_bytes = max(self.peak_bytes, self._bytes)

    def freed(self, block: AllocatedBlock) -> None:
        self._bytes -= block.size

    def read_placeholder(self, call: OperatorCall | None) -> None:
        self.placeholder_reads += 1


@contextmanager
def counted() -> Iterator[Counts]:
    """The counts are complete when the block ends, also if it raises."""
    counts = Counts()
    with machine.listening(counts):
        yield counts
