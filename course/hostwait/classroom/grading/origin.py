"""Reads and writes `.hostwait-lms.json`, which records what the LMS reported about a submission."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hostwait.classroom import lms_store
from hostwait.classroom.grading.lateness import timestamp_text

# A hidden file, so that neither nbgrader nor `hostwait grade` treats it as the student's work.
ORIGIN = ".hostwait-lms.json"
_COLLECT_TIMESTAMP = re.compile(r"[\d :-]+\.\d{6} UTC")


@dataclass
class Origin:
    """Where a submission came from. `late` is decided by the LMS, with its zones and extensions.

    If the LMS gave no submission time that agrees with `late`, `hostwait collect` estimates one
    from the due date. `estimate` is then the text that it wrote to timestamp.txt.
    """

    lms: str = ""
    files: list[str] = field(default_factory=list)
    late: bool | None = None
    estimate: str = ""

    @classmethod
    def read(cls, folder: Path) -> "Origin":
        """Read the file. Return an empty Origin if `hostwait collect` did not import this work."""
        try:
            fields = json.loads((folder / ORIGIN).read_bytes())
            origin = cls(fields["lms"], list(map(str, fields["files"])), fields["late"])
            if "estimate" in fields:
                origin.estimate = str(fields["estimate"])
            elif origin.lms == "canvas" and _COLLECT_TIMESTAMP.fullmatch(timestamp_text(folder)):
                origin.estimate = timestamp_text(folder)  # Canvas never gives a time.
        except (OSError, ValueError, KeyError, TypeError):
            return cls()
        return origin

    def write(self, folder: Path) -> None:
        (folder / ORIGIN).write_text(lms_store.versioned(asdict(self)), encoding="utf-8")
