"""Finds the rule for a wait that has been seen, in a profiler trace or on the hollow runtime."""

import re
from collections.abc import Sequence
from functools import cache

from hostwait.rules import general
from hostwait.rules.rule import Judge, Rule
from hostwait.rules.table import ALL_RULES, OPERATOR_RULES
from hostwait.trace.records import WaitKind

UNEXPLAINED = Rule(
    (),
    WaitKind.COPY_TO_HOST,
    why="The operator synchronizes. The trace does not show why, so the kind is a guess.",
    instead="Call it less often.",
    evidence="",
    judge=Judge.SOURCE,
)
_ASKED_FOR = {
    "stream": general.SYNCHRONIZE_STREAM,
    "event": general.SYNCHRONIZE_EVENT,
    "device": general.SYNCHRONIZE_DEVICE,
}


def explain(operators: Sequence[str], copy: str = "", scope: str = "device") -> Rule:
    """Why the host waited inside `operators`, which run from the outermost to the innermost.

    They are named as the profiler names them: "aten::nonzero", "ProdBackward0". `copy` holds "HtoD"
    or "DtoH" if such a copy came just before the wait. `scope` is what was waited for: a "stream",
    an "event" or the "device". The rule's `kind` is never None.
    """
    uploads, downloads = "HtoD" in copy, "DtoH" in copy
    # The outermost operator that is known to wait decides: an error check also reads a scalar.
    for operator in operators:
        rules = _waiting_rules(operator)
        alike = [r for r in rules if (r.kind is WaitKind.BLOCKING_COPY_TO_DEVICE) == uploads]
        # Indexing and the like wait in one way only. Another wait inside them has another cause.
        fitting = alike or [rule for rule in rules if uploads and not rule.seen_in]
        if fitting:
            # A solver may read its status, which takes a copy, or only synchronize.
            return min(fitting, key=lambda r: (r.kind is WaitKind.EXPLICIT) == bool(copy))
    if uploads:
        return general.COPY_TO_DEVICE
    if downloads:
        return general.COPY_TO_HOST
    return UNEXPLAINED if operators else _ASKED_FOR[scope]


@cache
def _waiting_rules(operator: str) -> list[Rule]:
    name = re.sub(r"^aten(::|\.)|\.\w+$|(?<=Backward)\d+$", "", operator)
    named = [rule for rule in OPERATOR_RULES if any(op.split(".")[0] == name for op in rule.ops)]
    seen = [rule for rule in ALL_RULES if name in rule.seen_in]
    return [rule for rule in (*named, *seen) if rule.kind is not None]
