"""The texts of a report's notes, which say where this run may differ from one on a GPU."""

import os
from collections.abc import Iterable

from hostwait.trace.records import Frame, Site
from hostwait.trace.sites import is_library
from hostwait.trace.verdict import ACCEPT

_MAX_NAMED = 4


def _listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    rest = len(unique) - _MAX_NAMED
    return ", ".join(unique[:_MAX_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _short(path: str) -> str:
    return path.rpartition("site-packages/")[2].removeprefix(os.getcwd() + os.sep)


def line(site: Site | Frame) -> str:
    return f"{_short(site.file)}:{site.line}" if site.file else "an unknown line"


def place(site: Site, inner: Frame | None) -> str:
    return f"{line(site)} (in {line(inner)})" if inner else line(site)


def placeholders(places: Iterable[tuple[Site, Frame | None]]) -> str:
    return (
        f"The host read placeholders at {_listed(place(*each) for each in places)}. Large "
        "tensors and compiled kernels have no values here, so a GPU would give other numbers."
    )


def chose(choice: str, site: Site, inner: Frame | None = None) -> str:
    return (
        f"A placeholder decides a {choice} at {place(site, inner)}, so the waits and the memory "
        f"after it are unknown. {_advice(site)}"
    )


def worst_case(site: Site, inner: Frame | None) -> str:
    return (
        f"A placeholder decides a shape at {place(site, inner)}, so the waits after it are "
        f"unknown. The memory is that of the worst case, with every element kept. {_advice(site)}"
    )


def _advice(site: Site) -> str:
    advice = "Audit a small size without --hollow, where values are real"
    if site.file and not is_library(site.file):
        return f"{advice}, or write `{ACCEPT}` on the line if the choice does not matter."
    return f"{advice}."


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
        "They may write to any tensor, so all tensors that existed then count as placeholders."
    )


def failure(site: Site, message: str) -> str:
    return f"On a GPU, {line(site)} may end in a device-side assert. The CPU refused {message}"


def ranks(size: int, running: list[int]) -> str:
    which = f"All {size} ranks ran, and their collectives were compared."
    if len(running) == 1:
        which = f"Only rank {running[0]} of {size} ran. The others are assumed to do what it does."
    elif len(running) < size:
        which = (
            f"Ranks {running[0]} and {running[-1]} of {size} ran, and their collectives were "
            "compared. The others are assumed to do what they do."
        )
    return f"{which} The time spent waiting for other ranks is left out."


SKIPPED_WEIGHT_INIT = (
    "To save RAM, large parameters were not initialised or loaded on the host. "
    "Whatever the host itself computed from them is wrong."
)
