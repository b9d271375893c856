"""Formats the location of a line of the program, or of a wait, for a report."""

from contextlib import suppress
from pathlib import Path

from hostwait.render.report.entries import WaitEntry
from hostwait.render.report.remedies import installed_name
from hostwait.render.summary import short_op
from hostwait.trace.records import Frame, Site


def location(site: Site | Frame) -> str:
    """Text such as "models/net.py:41". A path inside the current folder is made relative."""
    if site.file is None:
        return ""
    file = installed_name(site.file)
    with suppress(ValueError, OSError):
        file = str(Path(file).relative_to(Path.cwd()))
    return f"{file}:{site.line}" if site.line else file


def place_of(entry: WaitEntry) -> str:
    """The shortest text that tells a reader which wait is meant."""
    cause, inside = entry.cause, entry.library_line
    frame = inside or (cause.path[0] if cause.path else None)
    call = f"the {short_op(cause.op)}() call"
    if frame and not frame.line:
        is_top = frame.function == "<module>"
        return f"{call} in {location(frame) if is_top else frame.function + '()'}"
    if inside:
        return f"the wait at {location(inside)}"
    return location(cause.site) or f"{call}{' in ' * bool(cause.label)}{cause.label}"
