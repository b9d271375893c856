"""Draws a label above the host's lane for each line that waited, with leader lines to its waits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations

from hostwait.render.summary import WaitGroup, plural
from hostwait.render.timeline import svg
from hostwait.render.timeline.lanes import Lanes
from hostwait.render.timeline.spans import Scale

ROW = 24
MAX_LEADERS = 16


class _Callout:
    def __init__(self, line: WaitGroup, lanes: Lanes, scale: Scale) -> None:
        middles = ((lanes.ns(wait.start) + lanes.ns(wait.end)) / 2 for wait in line)
        self.xs = sorted({int(scale.x(middle)) + 0.5 for middle in middles})
        self.leaders = self.xs if len(self.xs) <= MAX_LEADERS else self.xs[:1]
        count = ("soft", plural(len(line), "wait"))
        self.runs = code_runs(line.where, line.code, count, scale.width)
        self.width = svg.width(*self.runs)
        # The label starts at its first wait, or else ends there.
        last = scale.left + scale.width - self.width
        self.lefts = [min(self.xs[0], last), max(self.xs[0] - self.width, scale.left)]

    def place(self, above: Sequence[_Callout]) -> tuple[int, float]:
        """Picks the position that hides the fewest leader lines. Returns (hidden, left edge)."""
        xs = [x for other in above for x in other.leaders]
        options = (
            (sum(left - 4 <= x <= left + self.width + 4 for x in xs), left) for left in self.lefts
        )
        return min(options, key=lambda option: option[0])


def height(lines: Sequence[WaitGroup]) -> int:
    return ROW * len(lines) + 6


def draw(lines: Sequence[WaitGroup], lanes: Lanes, scale: Scale, top: int) -> Iterator[str]:
    in_time = sorted(lines, key=lambda line: line.first.start)
    rows = min(
        permutations(_Callout(line, lanes, scale) for line in in_time),
        key=lambda order: sum(row.place(order[:n])[0] for n, row in enumerate(order)),
    )
    for number, row in enumerate(rows):
        _, left = row.place(rows[:number])
        rail = top + ROW * (number + 1) - 3.5
        path = [f"M{svg.number(left)} {rail}H{svg.number(max(left + row.width, row.xs[-1]))}"]
        path += (f"M{x} {rail}V{top + height(lines)}" for x in row.leaders)
        if row.leaders != row.xs:
            path += (f"M{x} {rail}v4" for x in {x // 4: x for x in row.xs}.values())
        yield svg.boxes("card", [(left - 3, rail - 17.5, row.width + 6, 20)])
        yield svg.lines("lead", path)
        # Dots distinguish a row's own leader lines from those that only cross it.
        yield svg.boxes("alert", ((x - 1.5, rail - 1.5, 3, 3) for x in row.leaders))
        yield svg.text(left, rail - 5.5, *row.runs)


def code_runs(where: str, code: str, after: tuple[str, str], room: int) -> list[tuple[str, str]]:
    """A place, its code and a comment, with the code cut to make them fit."""
    before = ("alert b", svg.fit("b", where, room / 3))
    after = (after[0], svg.fit(*after, room / 2))
    return [before, ("ink code", svg.fit("code", code, room - svg.width(before, after) - 8)), after]
