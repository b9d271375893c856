"""Puts a race into words: both of its lines, and the call that is missing."""

from pathlib import PureWindowsPath

from hostwait.trace import Finding, FindingKind, Launch, Site
from hostwait.trace.log import Stream
from hostwait.trace.races import Race, Use


def explain(race: Race, between: tuple[Launch | float, ...] = ()) -> Finding:
    earlier, later = race.earlier, race.later
    site = race.freed or later.site
    there, first, second = _quote(earlier.site, site), _name(earlier.stream), _name(later.stream)
    if race.kind is FindingKind.FREED_WHILE_IN_USE:
        why = (
            f"This frees memory that {there} may still be using on {first}. The allocator can "
            f"hand it out again at once, so {_quote(later.site, site)} may overwrite it."
        )
        instead = (
            f"Before the tensor is freed, call tensor.record_stream(stream) with {first}, or make "
            "the stream that allocated it wait for that one with wait_stream()."
        )
    elif race.allocated is not None:
        owner = _name(race.allocated.stream)
        why = (
            f"On {second}, this writes a tensor that {_quote(race.allocated.site, site)} allocated "
            f"on {owner}. A new tensor can get the memory of a freed one, and {there} may still be "
            f"using that memory on {first}."
        )
        instead = (
            f"After the allocation and before this line, make {second} wait for {owner} with "
            f"wait_stream(). Or allocate the tensor on {second}."
        )
    elif race.kind is FindingKind.WRITE_BEFORE_UPLOAD:
        why = (
            f"This changes pinned memory that the non-blocking upload in {there} may not have "
            "read yet, so the device can get the new values."
        )
        instead = (
            "Record an event after the upload and call event.synchronize() before this line, or "
            "fill another pinned buffer."
        )
    elif later.stream is None:
        outcome = "it can overwrite this" if later.writes else "a GPU can give stale values"
        why = f"The non-blocking copy into this tensor may not have finished, so {outcome}."
        verb = "changing" if later.writes else "reading"
        instead = f"Synchronize the stream, or an event recorded after the copy, before {verb} it."
    else:
        why = (
            f"On {second}, this {_verb(later)} memory that {there} {_verb(earlier)} on {first}. "
            "Nothing orders the two, so a GPU may run them in either order, or at once."
        )
        instead = (
            f"Before this line, make {second} wait for {first}: call wait_stream(), or "
            "wait_event() with an event recorded after the earlier line."
        )
    return Finding(race.kind, site, why, instead, earlier.site, between)


def _verb(use: Use) -> str:
    return "writes" if use.writes else "reads"


def _name(stream: Stream | None) -> str:
    if stream is None:
        return "the host"
    device, number = stream
    name = f"stream {number}" if number else "the default stream"
    return f"{name} of cuda:{device}" if device else name


def _quote(site: Site, seen_from: Site) -> str:
    if site.line is None:
        return "an earlier line"
    if site[:2] == seen_from[:2]:
        return "this same line"
    place = f"line {site.line}"
    if site.file != seen_from.file:
        file = site.file or ""
        place += " of " + ("another cell" if " In[" in file else PureWindowsPath(file).name)
    return f"{place} (`{site.source}`)" if site.source else place
