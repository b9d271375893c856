"""Finds a cell's BEGIN/END regions, such as solutions, which nbgrader removes on release."""

from collections.abc import Sequence

HIDDEN_TESTS, MARK_SCHEME, SOLUTION = "HIDDEN TESTS", "MARK SCHEME", "SOLUTION"


def regions(lines: Sequence[str], name: str) -> list[range]:
    """Each region's line indices, markers included. A region with no END runs to the last line."""
    found, start = [], None
    for index, line in enumerate(lines):
        if start is None and f"BEGIN {name}" in line:
            start = index
        elif start is not None and f"END {name}" in line:
            found.append(range(start, index + 1))
            start = None
    return found if start is None else [*found, range(start, len(lines))]
