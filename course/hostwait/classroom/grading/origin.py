"""`.hostwait-lms.json`: what the LMS's download said of one submission."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hostwait.classroom import lms_store
from hostwait.classroom.grading.lateness import timestamp_text

# Hidden, so that neither nbgrader nor `hostwait grade` takes it for the student's work.
ORIGIN = ".hostwait-lms.json"
_AS_COLLECT_WRITES = re.compile(r"[\d :-]+\.\d{6} UTC")


@dataclass
class Origin:
    """`late` is the LMS's own verdict, which knows its time zones and extensions.

    Where the LMS gave no time that agrees with that verdict, `collect` makes one up from the due
    date. `estimate` is then the text that it wrote into timestamp.txt.
    """

    lms: str = ""
    files: list[str] = field(default_factory=list)
    late: bool | None = None
    estimate: str = ""

    @classmethod
    def read(cls, folder: Path) -> "Origin":
        """An empty one for work that `collect` did not bring."""
        try:
            fields = json.loads((folder / ORIGIN).read_bytes())
            origin = cls(fields["lms"], list(map(str, fields["files"])), fields["late"])
            if "estimate" in fields:
                origin.estimate = str(fields["estimate"])
            elif origin.lms == "canvas" and _AS_COLLECT_WRITES.fullmatch(timestamp_text(folder)):
                origin.estimate = timestamp_text(folder)  # Canvas never gives a time.
        except (OSError, ValueError, KeyError, TypeError):
            return cls()
        return origin

    def write(self, folder: Path) -> None:
        (folder / ORIGIN).write_text(lms_store.versioned(asdict(self)), encoding="utf-8")
