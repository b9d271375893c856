"""The data classes for the result of running one learner's notebook."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    GRADED = "graded"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    REVIEW = "review"
    # Grading never returns this. It marks work that was handed in or changed since the last run.
    UNGRADED = "ungraded"


@dataclass(frozen=True)
class Verdict:
    """The result of one test cell. The last four fields are empty if it passed.

    `reason` is a stable code, `mistake` a phrase that is the same for everyone who made the same
    mistake, and `diagnosis` a message for the learner that reveals no hidden test. `revealed`
    holds the inputs on which a hidden test failed, for feedback that is allowed to show them.
    """

    exercise: str
    grade_id: str
    points: float
    earned: float
    reason: str = ""
    mistake: str = ""
    diagnosis: str = ""
    revealed: str = ""

    @property
    def passed(self) -> bool:
        return not self.reason


@dataclass(frozen=True)
class Outcome:
    """The result of one notebook. `message` explains any status other than `graded`.

    Unreadable work has no tests or notebook. `transient` means that the grader's machine was low
    on disk or memory, so another run may give a different result.
    """

    status: Status
    message: str = ""
    repairs: list[str] = field(default_factory=list)
    tests: list[Verdict] = field(default_factory=list)
    notebook: dict[str, Any] | None = None
    transient: bool = False
