"""Says where a run on the hollow runtime may differ from one on a GPU."""

import os
from collections.abc import Iterable

from hostwait.trace import Frame, Site

_MOST_NAMED = 4


def _listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    rest = len(unique) - _MOST_NAMED
    return ", ".join(unique[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _short(path: str) -> str:
    return path.rpartition("site-packages/")[2].removeprefix(os.getcwd() + os.sep)


def line(site: Site | Frame) -> str:
    return f"{_short(site.file)}:{site.line}" if site.file else "an unknown line"


def placeholders(places: Iterable[tuple[Site, Frame | None]]) -> str:
    lines = (f"{line(site)} (in {line(inner)})" if inner else line(site) for site, inner in places)
    return (
        f"The host read placeholders at {_listed(lines)}. Large tensors and compiled "
        "kernels have no values here, so from there on the program's path may differ on a GPU."
    )


def one_off_waits(count: int) -> str:
    return (
        f"Compiling, tuning and capturing made {count:,} one-off "
        f"{'wait, which is' if count == 1 else 'waits, which are'} not counted."
    )


def stubs(calls: dict[str, Site]) -> str:
    named = ", ".join(f"{name} at {line(site)}" for name, site in calls.items())
    return f"These CUDA calls only pretend to work, which may have changed the result: {named}."


def foreign_kernels(sites: Iterable[Site]) -> str:
    return (
        f"Kernels were launched from outside torch's operators at {_listed(map(line, sites))}. "
        "A small tensor that they change in place keeps its old values."
    )


def failure(site: Site, message: str) -> str:
    return f"On a GPU, {line(site)} may end in a device-side assert. The CPU refused {message}"


def one_rank(size: str) -> str:
    return (
        f"This is rank 0 of {size}, run alone. The other ranks are taken to hold what it holds, "
        "and the time spent waiting for them is left out."
    )


SPARED = (
    "To save RAM, large parameters were not initialised or loaded on the host. "
    "Whatever the host itself computed from them is wrong."
)
