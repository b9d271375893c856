"""Traces that display themselves in a notebook."""

from __future__ import annotations

from os import PathLike, fspath
from typing import Any

from hostwait.render import figure
from hostwait.render.text import describe_all
from hostwait.render.timeline import chrome_trace
from hostwait.render.timeline.lanes import Lanes
from hostwait.render.timeline.memory import MemoryPicture
from hostwait.render.timeline.picture import draw
from hostwait.trace.trace import Trace


class _Displayable:
    """Shows as a picture in a notebook, and as text elsewhere."""

    limit_ns = 0  # A time limit to draw, if the work took longer.

    def _traces(self) -> dict[str, Trace]:
        raise NotImplementedError

    def _panels(self) -> dict[str, Lanes]:
        return {name: Lanes(trace) for name, trace in self._traces().items()}

    def svg(self) -> str:
        """The picture, as a self-contained SVG document."""
        return draw(self._panels(), limit_ns=self.limit_ns)

    def memory(self) -> MemoryPicture:
        """A picture of the device memory in use, which names the lines that hold its peak."""
        return MemoryPicture(self._traces())

    def _repr_svg_(self) -> str:
        return self.svg()

    def _repr_html_(self) -> str:
        return figure.html(self._panels(), limit_ns=self.limit_ns)

    def __repr__(self) -> str:
        return describe_all(self._panels())


class Timeline(_Displayable, Trace):
    """A trace that can show itself."""

    def _traces(self) -> dict[str, Trace]:
        return {"": self}

    def export_chrome_trace(self, path: str | PathLike[str]) -> None:
        """Save the trace as `torch.profiler` would, for Perfetto. A .gz file is compressed."""
        with open(path, "wb") as file:
            chrome_trace.write(self, file, compress=fspath(path).lower().endswith(".gz"))


class Comparison(_Displayable):
    """Several traces on one time scale."""

    def __init__(self, traces: dict[str, Trace]) -> None:
        self._named = traces

    def _traces(self) -> dict[str, Trace]:
        return self._named


class Ranks(Comparison):
    """What each rank returned, and its trace. All of them began at the same moment."""

    def __init__(self, results: list[Any], traces: list[Timeline]) -> None:
        super().__init__({f"Rank {rank}": trace for rank, trace in enumerate(traces)})
        self.results, self.traces = results, traces


def compare(**traces: Trace) -> Comparison:
    """Draw traces on one time scale, as in `compare(before=slow, after=fast)`."""
    if not traces:
        raise TypeError("compare() needs named traces, as in compare(before=slow, after=fast).")
    for name, trace in traces.items():
        if not isinstance(trace, Trace):
            raise TypeError(
                f"compare() draws traces, and {name} is of type {type(trace).__name__}. "
                "Record one with `with hostwait.record() as trace:`."
            )
    return Comparison({name.replace("_", " "): trace for name, trace in traces.items()})
