"""The checks that test cells call. Start with docs/instructors.md, then read testing.py."""

from hostwait.checks.calls import Call, call
from hostwait.checks.failure import CheckFailed, NotAttempted
from hostwait.checks.prediction import predict
from hostwait.checks.testing import cases, require, test
from hostwait.checks.values import equal

__all__ = [
    "Call",
    "CheckFailed",
    "NotAttempted",
    "call",
    "cases",
    "equal",
    "predict",
    "require",
    "test",
]
