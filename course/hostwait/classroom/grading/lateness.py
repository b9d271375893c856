"""Reads a submission's timestamp, and computes the penalty under nbgrader's late policy."""

import logging
import re
from datetime import datetime
from pathlib import Path

from dateutil import tz
from nbgrader.preprocessors import AssignLatePenalties
from nbgrader.utils import parse_utc
from traitlets.config import Config

from hostwait.classroom.grading.record import TIMESTAMP
from hostwait.errors import UserError
from hostwait.notebooks import files

_STAMP = re.compile(r"(\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?) *(\S*)")


class UncertainTime(ValueError):
    """The text looks like a time, but its time zone or its day and month order is ambiguous."""


def timestamp_text(folder: Path) -> str:
    """Return the text of a submission's timestamp.txt, or "" if there is no such file."""
    if not files.is_regular_file(folder / TIMESTAMP):
        return ""
    with (folder / TIMESTAMP).open(encoding="utf-8-sig") as file:
        return file.read(200).strip()


def handed_in_at(folder: Path) -> datetime | None:
    """Return the submission time in UTC. Raise ValueError if it is invalid or ambiguous."""
    if not (text := timestamp_text(folder)):
        return None
    try:
        found = _STAMP.fullmatch(text)
        if found and re.fullmatch(r"|Z|[+-]\d\d(:?\d\d)?", found[2]):
            # Parse it here, because nbgrader would read +0200 as an offset of 200 seconds.
            return parse_utc(datetime.fromisoformat(found[1] + found[2]))
        if found and (zone := tz.gettz(found[2])):
            return parse_utc(datetime.fromisoformat(found[1]).replace(tzinfo=zone))
        parse_utc(text)
    except OverflowError as error:
        raise ValueError(text) from error
    raise UncertainTime(text)


class LatePolicy:
    """Calls the course's late policy plugin. Like nbgrader, it limits a penalty to the score."""

    def __init__(self, config: Config) -> None:
        step = AssignLatePenalties(config=config, log=logging.Logger("late", logging.CRITICAL))
        step.init_plugin()
        self._plugin = step.plugin_inst

    def penalty(self, student: str, score: float, seconds_late: float) -> float:
        if seconds_late <= 0:
            return 0.0
        try:
            penalty = self._plugin.late_submission_penalty(student, score, seconds_late)
            return max(0.0, min(penalty or 0.0, score))
        except Exception as error:
            raise UserError(
                f"The late policy {type(self._plugin).__name__} failed for {student}: {error!r}. "
                "Fix it, or its setting in nbgrader_config.py."
            ) from error
