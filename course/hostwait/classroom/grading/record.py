"""Reads and writes hostwait.json: one submission's result, with hashes of what produced it."""

import hashlib
import json
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path

from hostwait.errors import UserError
from hostwait.installation import code_digest
from hostwait.notebooks import files
from hostwait.runner.outcome import Outcome, Status, Verdict
from hostwait.writing import atomic_write

RECORD = "hostwait.json"
VERSION = 2

# Receipts are the files that nbgrader's exchange adds to a submission and needs with its feedback.
TIMESTAMP = "timestamp.txt"
RECEIPTS = (TIMESTAMP, "submission_secret.txt")


@dataclass(frozen=True)
class GradingRecord:
    """The result of one run. It is valid while the submission and lesson match their digests.

    If only `checker` differs, the record is valid, but `hostwait grade` runs the work again.
    `accepted` is the review message that the instructor accepted. A new message needs a new review.
    With `reveal`, feedback shows the inputs of failed hidden tests. Version 1 lacked these three.
    """

    status: Status
    message: str = ""
    repairs: list[str] = field(default_factory=list)
    tests: list[Verdict] = field(default_factory=list)
    submission_digest: str = ""
    lesson_digest: str = ""
    checker: str = ""
    accepted: str = ""
    reveal: bool = False
    version: int = VERSION

    @classmethod
    def of(cls, outcome: Outcome, submission: str, lesson: str) -> "GradingRecord":
        checker = "" if outcome.transient else checker_digest()
        found = outcome.status, outcome.message, outcome.repairs, outcome.tests
        return cls(*found, submission, lesson, checker)

    @property
    def earned(self) -> dict[str, float]:
        return {test.grade_id: test.earned for test in self.tests}

    def matches(self, folder: Path) -> bool:
        """Whether `folder` has the files that were graded. Version 1 also hashed the receipts."""
        present = files.digest(folder) if self.version == 1 else work_digest(folder)
        return self.submission_digest == present

    def with_decisions_of(self, earlier: "GradingRecord") -> "GradingRecord":
        """Copy `reveal` from an earlier run of this work, and `accepted` if scores are equal."""
        accepted = earlier.accepted if earlier.earned == self.earned else ""
        return replace(self, accepted=accepted, reveal=earlier.reveal)

    def write(self, folder: Path) -> None:
        text = json.dumps({"version": self.version, **asdict(self)}, indent=1)
        target = folder / RECORD
        with atomic_write(target) as draft:
            draft.unlink(missing_ok=True)  # A run that was killed may have left one, read-only.
            draft.write_text(text + "\n", encoding="utf-8", newline="\n")
            if target.exists():
                mode = target.stat().st_mode
                with suppress(PermissionError):
                    target.chmod(mode | 0o200)  # Windows will not replace a read-only file.
                draft.chmod(mode)

    @classmethod
    def read(cls, folder: Path) -> "GradingRecord | None":
        """None if the folder has no record, or a damaged one."""
        try:
            fields = json.loads((folder / RECORD).read_bytes())
            if fields["version"] > VERSION:
                raise UserError(f"A newer hostwait wrote {folder / RECORD}. Upgrade hostwait.")
            tests = [Verdict(**test) for test in fields.pop("tests")]
            return cls(Status(fields.pop("status")), tests=tests, **fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None


def student_files(folder: Path) -> list[Path]:
    """Return the student's own files in a submission, without nbgrader's receipts."""
    return [path for path in files.list_files(folder) if path.name not in RECEIPTS]


def work_digest(folder: Path) -> str:
    """Hash the student's files. The timestamp is left out, as a new one needs no regrading."""
    return files.digest(folder, without=RECEIPTS)


@cache
def checker_digest() -> str:
    """Hash hostwait's own files and the versions of Python, torch, NumPy and IPython."""
    versions = [platform.python_version(), *map(metadata.version, ("torch", "numpy", "ipython"))]
    return hashlib.sha256(json.dumps(versions).encode() + code_digest()).hexdigest()
