"""Reads and writes verdicts, which are the stored results of runs on the CUDA build.

The folder verdicts/ has one file for each suite, and one line for each subject tested.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from conformance.claim import Claim
from conformance.comparison.sides import Outcome
from hostwait.writing import atomic_write

FOLDER = Path(__file__).with_name("verdicts")
FORMAT = 1


@dataclass
class Verdicts:
    suite: str
    torch: str = ""  # The version of torch that produced the results.
    subjects: dict[str, dict[str, Outcome]] = field(default_factory=dict)  # By name, then by call.

    @classmethod
    def load(cls, suite: str) -> "Verdicts":
        path = FOLDER / f"{suite}.json"
        if not path.exists():
            return cls(suite)
        stored = json.loads(path.read_text(encoding="utf-8"))
        subjects = {
            name: {key: Outcome(**fields) for key, fields in calls.items()}
            for name, calls in stored["subjects"].items()
        }
        return cls(suite, stored["torch"], subjects)

    def on(self, claim: Claim) -> Outcome:
        verdict = self.subjects.get(claim.name, {}).get(claim.key)
        if verdict is None:
            raise LookupError(
                f"{claim.name!r} is new or has changed. Run: make conformance ARGS={self.suite}"
            )
        return verdict

    def save(self) -> None:
        lines = ",\n".join(
            f"{json.dumps(name)}:{_line(calls)}" for name, calls in sorted(self.subjects.items())
        )
        head = f'"format":{FORMAT},"torch":{json.dumps(self.torch)}'
        path = FOLDER / f"{self.suite}.json"
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as draft:
            draft.write_text(f'{{{head},"subjects":{{\n{lines}\n}}}}\n', encoding="utf-8")


def _line(calls: dict[str, Outcome]) -> str:
    brief = {key: {k: v for k, v in vars(found).items() if v} for key, found in calls.items()}
    return json.dumps(brief, separators=(",", ":"))
