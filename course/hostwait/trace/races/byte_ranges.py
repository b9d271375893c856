"""The bytes that a tensor covers, and whether two tensors have one in common."""

from collections import Counter
from functools import lru_cache
from math import gcd

# These are plain tuples for speed, because every launch creates some.
View = tuple[int, int, tuple[int, ...], tuple[int, ...]]  # Item size, offset, shape, strides.
Region = tuple[int, View | None]  # A block (negative if pinned), and a view (None for all of it).


def overlap(first: View | None, second: View | None) -> bool:
    """Whether two views of one block share a byte. The result is exact for any strides."""
    if any(view is not None and 0 in view[2] for view in (first, second)):
        return False
    return first is None or second is None or _views_overlap(first, second)


@lru_cache(maxsize=4096)
def _views_overlap(first: View, second: View) -> bool:
    # Count up from the first view's first byte, and down from the second's last. They overlap if
    # the steps of both can add up to the distance between those two.
    ups, downs = _steps(first), _steps(second)
    last = second[0] * second[1] + sum(size * most for size, most in downs.items())
    return _adds_up(last - first[0] * first[1], sorted((ups + downs).items(), reverse=True))


def _steps(view: View) -> Counter[int]:
    """How many steps of each size, in bytes, can be taken inside the view."""
    item_size, _, shape, strides = view
    steps = Counter({1: item_size - 1})
    for length, stride in zip(shape, strides, strict=True):
        if stride:
            steps[stride * item_size] += length - 1
    return steps


def _adds_up(total: int, steps: list[tuple[int, int]]) -> bool:
    if not steps:
        return total == 0
    if total % gcd(*(size for size, _ in steps)):
        return False
    (size, most), *rest = steps
    reach = sum(size * most for size, most in rest)
    counts = range(max(0, -((reach - total) // size)), min(most, total // size) + 1)
    return any(_adds_up(total - count * size, rest) for count in counts)
