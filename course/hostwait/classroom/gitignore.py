"""Keeps students' records out of git, by adding lines to the course folder's .gitignore."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nbgrader.coursedir import CourseDirectory

_HEADING = (
    "# Students' records. hostwait adds these lines, and adds them again if they are removed."
)
_ALWAYS = ("/lms/", "/.hostwait*", "/.*.new", "/report.html")
# The instructor chooses the names of rosters, downloads and exports, so these match by extension.
_TABLES_AND_ARCHIVES = ("/*.csv", "/*.tsv", "/*.xlsx", "/*.zip")


def ignore_records(directory: CourseDirectory) -> None:
    """Ignore the gradebook, the students' folders, and the files that pass to and from an LMS."""
    root = Path(directory.root)
    steps = directory.submitted_directory, directory.autograded_directory
    folders = _patterns(root, [root / step for step in (*steps, directory.feedback_directory)])
    database = []
    if directory.db_url.startswith("sqlite:///"):
        database = _patterns(root, [root / directory.db_url.removeprefix("sqlite:///")])
    inside = [*(f"{each}/*" for each in folders), *(f"{each}*" for each in database)]
    _add(root, [*inside, *_ALWAYS, *_TABLES_AND_ARCHIVES])


def ignore(root: Path, path: Path) -> None:
    """Ignore a roster, download or report that the instructor named, if it is in the course."""
    is_covered = path.resolve().parent == root and f"/*{path.suffix}" in _TABLES_AND_ARCHIVES
    if not is_covered:
        _add(root, _patterns(root, [path]))


def _patterns(root: Path, paths: Iterable[Path]) -> list[str]:
    root = root.resolve()
    inside = [path.resolve() for path in paths if root in path.resolve().parents]
    names = [path.relative_to(root).as_posix() for path in inside]
    return ["/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", name).replace("\n", "?") for name in names]


def _add(root: Path, patterns: list[str]) -> None:
    """Append the patterns that are missing. A line `!PATTERN` counts as present."""
    path = root / ".gitignore"
    # Ignore write errors, so that a read-only course can still be exported.
    with suppress(OSError):
        text = path.read_text("utf-8", "surrogateescape") if path.exists() else ""
        present = {line.removeprefix("!") for line in text.splitlines()}
        if missing := [pattern for pattern in patterns if pattern not in present]:
            heading = [] if _HEADING in present else [_HEADING]
            gap = [""] if text and (heading or not text.endswith("\n")) else []
            with path.open("a", encoding="utf-8", errors="surrogateescape") as file:
                file.write("\n".join([*gap, *heading, *missing, ""]))
