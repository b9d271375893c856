"""A worker's reply as a structure. It ran a learner's code, so it may have sent anything."""

from dataclasses import dataclass, field
from typing import Any

from hostwait.notebooks import outputs
from hostwait.notebooks.outputs import Output, plain
from hostwait.runner.diagnosis import Failure
from hostwait.runner.limits import WorkerStopped
from hostwait.runner.outcome import Status

_MOST = 1_000


@dataclass
class Reply:
    shown: list[Output] = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)  # By line; 0 for the whole cell.
    value: float | None = None
    facts: dict[str, str] = field(default_factory=dict)
    strangers: set[str] = field(default_factory=set)

    @property
    def failure(self) -> Failure | None:
        return next(iter(self.failures.values()), None)

    @classmethod
    def read(cls, said: dict[str, Any], room: int = 0) -> "Reply":
        """`room` is how many characters of output are still wanted."""
        match {"value": None, "facts": {}, "strangers": [], **said}:
            case {
                "failures": list(failures),
                "value": int() | float() | None as value,
                "facts": dict(facts),
                "strangers": list(strangers),
            }:
                return cls(
                    outputs.clean(said.get("outputs"), room),
                    dict(map(_failure, failures[:_MOST])),
                    value,
                    {_short(name): _short(fact) for name, fact in facts.items()},
                    set(map(_short, strangers[:_MOST])),
                )
        raise _forged()


def _failure(sent: object) -> tuple[int, Failure]:
    match sent:
        case [int(line), kind, reason, mistake, diagnosis, revealed, lack]:
            why = _short(kind), _short(reason) or "raised", _short(mistake)
            return line, Failure(*why, plain(diagnosis), plain(revealed), _short(lack))
    raise _forged()


def _short(text: object) -> str:
    return plain(text[:200]) if isinstance(text, str) else ""


def _forged() -> WorkerStopped:
    return WorkerStopped(Status.CRASHED, "interfered with the grader")
