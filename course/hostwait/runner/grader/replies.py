"""Parses and validates a worker's reply. A worker runs a learner's code, so it is not trusted."""

from dataclasses import dataclass, field
from typing import Any

from hostwait.notebooks import outputs
from hostwait.notebooks.outputs import Output, safe_text
from hostwait.runner.diagnosis import Failure
from hostwait.runner.limits import WorkerStopped
from hostwait.runner.outcome import Status

_MAX_ITEMS = 1_000


@dataclass
class Reply:
    shown: list[Output] = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)  # By line; 0 for the whole cell.
    value: float | None = None
    facts: dict[str, str] = field(default_factory=dict)
    foreign_code: set[str] = field(default_factory=set)

    @property
    def failure(self) -> Failure | None:
        return next(iter(self.failures.values()), None)

    @classmethod
    def read(cls, message: dict[str, Any], budget: int = 0) -> "Reply":
        """Parse a reply, keeping at most `budget` characters of output."""
        match {"value": None, "facts": {}, "foreign_code": [], **message}:
            case {
                "failures": list(failures),
                "value": int() | float() | None as value,
                "facts": dict(facts),
                "foreign_code": list(foreign_code),
            }:
                return cls(
                    outputs.clean(message.get("outputs"), budget),
                    dict(map(_failure, failures[:_MAX_ITEMS])),
                    value,
                    {_short(name): _short(fact) for name, fact in facts.items()},
                    set(map(_short, foreign_code[:_MAX_ITEMS])),
                )
        raise _invalid_reply()


def _failure(sent: object) -> tuple[int, Failure]:
    match sent:
        case [int(line), kind, reason, mistake, diagnosis, revealed, lack]:
            why = _short(kind), _short(reason) or "raised", _short(mistake)
            return line, Failure(*why, safe_text(diagnosis), safe_text(revealed), _short(lack))
    raise _invalid_reply()


def _short(text: object) -> str:
    return safe_text(text[:200]) if isinstance(text, str) else ""


def _invalid_reply() -> WorkerStopped:
    return WorkerStopped(Status.CRASHED, "interfered with the grader")
