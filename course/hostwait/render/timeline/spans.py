"""Draws the spans (bars) of a timeline's lane (row). Memory use and SVG size are bounded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

from hostwait.render.summary import duration, short_op
from hostwait.render.timeline import svg
from hostwait.render.timeline.lanes import Lanes, Stream

HEIGHT = 28
THIN = 2.5  # In pixels. A shorter span cannot be drawn to scale and apart from its neighbours.
MAX_WIDE = 300  # Only overlapping spans can exceed this.
COLUMN = 4
_TEXT_STYLES = {"launch": "deep"}
_COPYING_OPS = {"_to_copy", "copy_", "to"}


@dataclass(frozen=True)
class Scale:
    """Converts times to horizontal positions in pixels."""

    left: int
    width: int
    total_ns: int

    def x(self, ns: float) -> float:
        return self.left + self.pixels(ns)

    def pixels(self, ns: float) -> float:
        return ns * (self.width / self.total_ns)


class Span(NamedTuple):
    start: int
    end: int
    name: str = ""


class Spans:
    """Keeps the spans wide enough to draw. For the rest, sums how much of each column they fill."""

    def __init__(self, scale: Scale) -> None:
        self.wide: list[Span] = []
        self.thin: list[Span] = []  # At most one more than there are columns.
        self.length = 0
        self.columns = scale.width // COLUMN
        self._covered = [0] * self.columns
        self._under_wide = self._covered.copy()
        self._total = scale.total_ns
        self._min_wide_ns = THIN / scale.pixels(1)

    def __bool__(self) -> bool:
        return bool(self.wide or self.thin)

    def add(self, start: int, end: int, name: str = "") -> None:
        self.length += end - start
        if end - start >= self._min_wide_ns and len(self.wide) < MAX_WIDE:
            self.wide.append(Span(start, end, name))
            self._cover(self._under_wide, start, end)
            return
        if len(self.thin) <= self.columns:
            self.thin.append(Span(start, end))
        self._cover(self._covered, start, end)

    def _cover(self, columns: list[int], start: int, end: int) -> None:
        # Multiply times by the number of columns. A column is then `total` long, with no rounding.
        count, total = len(columns), self._total
        start, end = start * count, min(end, total) * count
        while start < end:
            column = start // total
            stop = min(end, (column + 1) * total)
            columns[column] += stop - start
            start = stop

    def shares(self) -> list[float]:
        return [covered / self._total for covered in self._covered]

    def wide_shares(self) -> list[float]:
        return [covered / self._total for covered in self._under_wide]


Lane = dict[str, Spans]  # By kind, in the order of drawing.


def sort_into_lanes(
    lanes: Lanes, streams: Iterable[Stream], scale: Scale
) -> tuple[Lane, dict[Stream, Lane]]:
    """The host's lane, and the lane of each of these streams."""
    trace, ns = lanes.trace, lanes.ns
    host = {kind: Spans(scale) for kind in ("work", "launch", "wait")}
    device = {key: {"kernel": Spans(scale), "copy": Spans(scale)} for key in streams}
    for work in trace.host_work:
        host["work"].add(ns(work.start), ns(work.end), work.label)
    for wait in trace.waits:
        host["wait"].add(ns(wait.start), ns(wait.end), "wait")
    for number, launch in enumerate(chain(trace.backlog, trace.launches)):
        if number >= len(trace.backlog):
            host["launch"].add(ns(launch.host_start), ns(launch.host_end), launch.op)
        if lane := device.get((launch.device, launch.stream)):
            spans = lane["copy" if launch.is_copy else "kernel"]
            spans.add(ns(launch.start), ns(launch.end), launch.op)
    return host, device


def is_crowded(lane: Lane) -> bool:
    """Whether the lane's short spans are drawn as columns, each as tall as their share of it.

    Drawing more thin lines than there are columns would make an idle lane look busy.
    """
    thin = sum(len(spans.thin) for spans in lane.values())
    return any(thin > spans.columns for spans in lane.values())


def draw_lane(lane: Lane, scale: Scale, top: int) -> Iterator[str]:
    if crowded := is_crowded(lane):
        yield from _columns(lane, scale, top)
    for kind, spans in lane.items():
        # Shorten each bar a little, so that adjacent spans stay separate.
        bars = ((scale.x(a), top, scale.pixels(b - a) - 0.8, HEIGHT) for a, b, _ in spans.wide)
        yield svg.boxes(kind, bars)
    if not crowded:
        yield from (svg.boxes(kind, _hairlines(kind, lane[kind], scale, top)) for kind in lane)
    wide = [span for spans in lane.values() for span in spans.wide]
    yield from dict.fromkeys(
        label(_TEXT_STYLES.get(kind, "on"), span._replace(name=_name(kind, span.name)), scale, top)
        for kind, spans in lane.items()
        for span in spans.wide
        if not _contains_another(span, wide)
    )


def label(style: str, span: Span, scale: Scale, top: int) -> str:
    """The span's name and length, or as much of that as fits inside it."""
    start, end, name = span
    room = scale.pixels(end - start) - 3
    words = f"{name} {duration(end - start)}"
    if svg.width((style, words)) > room - 11:
        if svg.width((style, name)) > room:
            name = name.replace("_foreach_", "…")  # These names differ only at the end.
        words = svg.fit(style, name, room)
    if not name or (len(words) < 6 and words != name):
        return ""
    return svg.text(scale.x((start + end) / 2), top + HEIGHT / 2 + 4, (f"{style} mid", words))


def _name(kind: str, name: str) -> str:
    name = short_op(name)
    return "copy" if kind in ("launch", "copy") and name in _COPYING_OPS else name


def _contains_another(span: Span, others: list[Span]) -> bool:
    """Whether a shorter span covers this one's middle, so that their labels would collide."""
    middle, length = (span.start + span.end) // 2, span.end - span.start
    return any(start < middle < end and end - start < length for start, end, _ in others)


def _hairlines(kind: str, spans: Spans, scale: Scale, top: int) -> Iterator[svg.Box]:
    least = 2 if kind == "wait" else 1.2
    runs: list[list[float]] = []
    for start, end, _ in sorted(spans.thin):
        left = scale.x(start)
        right = max(scale.x(end), left + least)
        if runs and left <= runs[-1][1]:
            runs[-1][1] = max(right, runs[-1][1])
        else:
            runs.append([left, right])
    return ((left, top, right - left, HEIGHT) for left, right in runs)


def _columns(lane: Lane, scale: Scale, top: int) -> Iterator[str]:
    """Draws short spans as columns, stacked by kind. Each gets a pixel, so rare waits show.

    Wide spans are drawn over the columns, so a height is a share of the remaining time.
    """
    stacks = []
    thin = zip(*(spans.shares() for spans in lane.values()), strict=True)
    wide = zip(*(spans.wide_shares() for spans in lane.values()), strict=True)
    for shares, taken in zip(thin, wide, strict=True):
        rest = max(1 - sum(taken), sum(shares))
        heights = [max(round(share / rest * HEIGHT), 1) if share else 0 for share in shares]
        while sum(heights) > HEIGHT:
            heights[heights.index(max(heights))] -= 1
        stacks.append(heights)
    for level, kind in enumerate(lane):
        left, bars = scale.left, []
        for (base, height), run in groupby((sum(s[:level]), s[level]) for s in stacks):
            width = COLUMN * len(list(run))
            if height:
                bars.append((left, top + HEIGHT - base - height, width, height))
            left += width
        yield svg.boxes(kind, bars)
