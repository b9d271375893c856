"""The table of operators that make the host (CPU) wait for the GPU. Start with rule.py.

Operators are listed by name, so the table needs no torch. The simulator calls `lookup` to learn
whether a call will wait. The audit calls `explain` to learn why a recorded wait happened.
`python -m hostwait.rules` prints the table as the page docs/which-calls-wait.md.
"""

from hostwait.rules.observed import UNEXPLAINED, explain
from hostwait.rules.rule import Rule, Version, version_of
from hostwait.rules.table import ALL_RULES, OPERATOR_RULES, UNKNOWN, lookup

__all__ = [
    "ALL_RULES",
    "OPERATOR_RULES",
    "UNEXPLAINED",
    "UNKNOWN",
    "Rule",
    "Version",
    "explain",
    "lookup",
    "version_of",
]
