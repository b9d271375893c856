"""The peak of device memory, in the words and figures that every form of an audit shows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from hostwait.trace import Trace
from hostwait.trace.footprint import Footprint, Holder

MOST_HOLDERS = 25
LEFT_OUT = (
    "Left out: the CUDA context, NCCL's buffers, and the workspaces of cuDNN and other libraries."
)


def fullest(traces: Iterable[Trace]) -> Footprint | None:
    """Of the process that ran out of memory, or else came nearest."""
    found = (trace.footprint for trace in traces if trace.footprint)
    return max(found, key=lambda one: (one.ran_out, one.allocated), default=None)


def size(count: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 1 << power:
            return f"{count / (1 << power):,.1f} {unit}"
    return f"{count} B"


def headline(footprint: Footprint) -> str:
    if not footprint.is_known:
        return f"{_peak(footprint)} A placeholder chose the path, so the peak on a GPU is unknown."
    if footprint.is_worst_case:
        return f"{_peak(footprint)} This is the worst case, in which masks keep every element."
    return _peak(footprint)


def _peak(footprint: Footprint) -> str:
    allocated, reserved = size(footprint.allocated), size(footprint.reserved)
    device = f"the {size(footprint.capacity)} of cuda:{footprint.device}"
    if footprint.ran_out:
        return (
            f"The program ran out of {device}. Its peak was {allocated} allocated and {reserved} "
            "reserved. A larger --memory shows how much it needs."
        )
    return f"The peak is {allocated} allocated and {reserved} reserved, of {device}."


def split(footprint: Footprint) -> str:
    parts = (f"{part} {size(count)}" for part, count in footprint.parts.items() if count)
    return f"At the peak: {', '.join(parts) or 'nothing'}."


def holders(footprint: Footprint) -> list[Holder]:
    """Those worth a reader's time."""
    return [h for h in footprint.holders[:MOST_HOLDERS] if h.size * 200 >= footprint.allocated]


def as_json(footprint: Footprint | None) -> dict[str, Any] | None:
    if footprint is None:
        return None
    return {
        "device": footprint.device,
        "capacity_bytes": footprint.capacity,
        "allocated_bytes": footprint.allocated,
        "reserved_bytes": footprint.reserved,
        "ran_out": footprint.ran_out,
        "known": footprint.is_known,
        "worst_case": footprint.is_worst_case,
        "parts": footprint.parts,
        "holders": [
            {
                "bytes": holder.size,
                "blocks": holder.blocks,
                "part": holder.part,
                **holder.site._asdict(),
                "origin": holder.origin and holder.origin._asdict(),
            }
            for holder in footprint.holders
        ],
    }
