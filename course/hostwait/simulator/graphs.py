"""Stand-ins for torch.cuda.CUDAGraph and torch.cuda.graph."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from typing import Any

from hostwait.rules import general
from hostwait.simulator import streams
from hostwait.simulator.capture import Capture
from hostwait.simulator.machine import machine, numbers
from hostwait.simulator.naming import unsupported
from hostwait.trace import GRAPH_REPLAY, FindingKind, sites

_FREED = (
    "A graph holds addresses, and keeps no tensor alive. This line was captured with a tensor that "
    "has since been freed, so a replay uses whatever has that memory now.",
    "Keep every tensor that the graph was captured with, and change it only in place.",
)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._capture: Capture | None = None
        self._pool = pool_handle()

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **_: Any) -> None:
        stream = streams.current_stream()._queue
        if self._capture is not None:
            raise RuntimeError(
                "This CUDAGraph instance already owns a captured graph. "
                "To capture a new graph, create a new instance."
            )
        if stream[1] == 0:
            raise RuntimeError(
                "CUDA graphs must be captured on a non-default stream. "
                "(However, after capture, it's ok to replay them on the default stream.)"
            )
        if machine.capture is not None:
            raise unsupported("two captures at once", "End the first one before this.")
        self._pool = pool or self._pool
        machine.capture = Capture(stream)

    def capture_end(self) -> None:
        capture = machine.capture
        if capture is None or capture.stream != streams.current_stream()._queue:
            raise RuntimeError("Capture must end on the same stream it began on.")
        machine.capture = None
        capture.end()
        self._capture = capture
        kernels = capture.kernels
        self._cost = sum(kernel.cost for kernel in kernels)
        self._reads = tuple(dict.fromkeys(part for kernel in kernels for part in kernel.reads))
        self._writes = tuple(dict.fromkeys(part for kernel in kernels for part in kernel.writes))
        if not kernels:
            message = (
                "The CUDA Graph is empty. This usually means that the graph was attempted to be "
                "captured on wrong device or stream."
            )
            site = sites.here()
            warnings.warn_explicit(message, UserWarning, site.file or "", site.line or 0)

    def replay(self) -> None:
        """One launch, whose kernels run back to back."""
        capture = self._captured("replay")
        if machine.capture is not None:
            raise unsupported("replaying a graph inside a capture", "Capture its code instead.")
        for allocation, site in capture.borrowed.values():
            if allocation() is None:
                machine.report(FindingKind.FREED_BEFORE_REPLAY, site, *_FREED)
        capture.compute()
        device = capture.stream[0]
        machine.launch(GRAPH_REPLAY, device, self._cost, False, self._reads, self._writes)

    def instantiate(self) -> None:
        self._captured("instantiate")

    def pool(self) -> tuple[int, int]:
        self._captured("pool()")
        return self._pool

    def reset(self) -> None:
        self._capture = None

    def _captured(self, method: str) -> Capture:
        if self._capture is None:
            raise RuntimeError(
                f"Called CUDAGraph::{method} without a preceding successful capture."
            )
        return self._capture


class Capturing:
    """torch.cuda.graph. Unlike torch's, it leaves its stream even when the capture has failed."""

    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: Any = None,
        stream: streams.Stream | None = None,
        capture_error_mode: str = "global",
        **_: Any,
    ) -> None:
        self.cuda_graph, self._pool = cuda_graph, pool
        self.capture_stream = stream or streams.Stream()

    def __enter__(self) -> None:
        streams.synchronize()
        if sum(memory.release() for memory in machine.memory):
            machine.wait(general.EMPTY_CACHE, "empty_cache")
        self.capture_stream.__enter__()
        try:
            self.cuda_graph.capture_begin(self._pool)
        except BaseException:
            self.capture_stream.__exit__()
            raise

    def __exit__(self, error: object, *_: object) -> None:
        try:
            # After an error, that the graph is empty would only distract.
            with warnings.catch_warnings(action="ignore") if error else nullcontext():
                self.cuda_graph.capture_end()
        finally:
            self.capture_stream.__exit__()


def pool_handle() -> tuple[int, int]:
    return 0, next(numbers)
