"""Finds the wait rule that explains a stall (a CUDA call that blocks the host)."""

import dis
import re
from dataclasses import replace
from types import FrameType

from hostwait import rules
from hostwait.hollow.recording.machine import Stall
from hostwait.rules import Rule, general
from hostwait.rules.allocator import CACHE_FULL
from hostwait.rules.observed import BARRIER
from hostwait.trace.records import Frame

_COPIES = {"upload": "HtoD", "download": "DtoH", "": ""}
_TUNING = replace(
    general.SYNCHRONIZE_EVENT,
    why="With cudnn.benchmark on, each new shape of convolution is timed with every algorithm.",
    instead="Keep the shapes fixed, so that this happens only in the first step.",
)


def cause_of(stall: Stall, frame: FrameType | None, path: tuple[Frame, ...]) -> tuple[str, Rule]:
    """The operator's name and the rule. `frame` is the innermost one, and `path` ends with it."""
    if stall.op == "print":
        return "print", general.PRINT
    if stall.by_allocator:
        return "empty_cache", general.EMPTY_CACHE if stall.op == "empty_cache" else CACHE_FULL
    if "convolution" in stall.op and not stall.copy:
        return stall.op, _TUNING
    if stall.op == "barrier" and not stall.copy:
        return stall.op, BARRIER
    if not stall.op and not stall.copy:
        return "synchronize", rules.explain((), "", stall.scope)
    rule = rules.explain(stall.operators, _COPIES[stall.copy], stall.scope)
    op = {"_local_scalar_dense": "item", "copy_": "to"}.get(stall.op, stall.op or "to")
    if op == "to" and stall.operators[:1] == ("aten::copy_",):
        op = "copy_"
    if frame is None:
        return op, rule

    # Some Python statements have a rule with better advice. The operators do not show which.
    module = frame.f_globals.get("__name__")
    statement = path[-1].source if path else ""
    if rule is general.SCALAR_READ and module == "torch.distributions.distribution":
        return op, general.VALIDATE_ARGS
    if rule is general.COPY_TO_HOST and module in ("torch.storage", "torch.serialization"):
        return "save", general.SAVE
    if rule is general.COPY_TO_HOST and re.search(r"non_blocking\s*=\s*True", statement):
        return op, general.NON_BLOCKING_TO_PAGEABLE
    if rule is general.COPY_TO_DEVICE:
        instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
        if instruction == "STORE_SUBSCR":
            return "setitem", general.SET_ELEMENT
        if instruction.startswith("BINARY_"):
            return "index", general.HOST_INDEX
        if made := re.search(r"\b((?:as_|new_)?tensor)\((?:.*\bdevice\s*=)", statement, re.DOTALL):
            return made[1], general.TENSOR_FROM_DATA
    return op, rule
