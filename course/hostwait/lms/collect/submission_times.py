"""Settles when each collected submission came in, and names those for which that is not certain."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from hostwait.classroom.lms_store import LmsStore
from hostwait.lms import moodle
from hostwait.lms.collect.download import Submission
from hostwait.lms.roster.importer import list_ids
from hostwait.lms.roster.table import TableRow

_WIDEST_ZONE_GAP = timedelta(hours=26)
_IN_ENGLISH = (
    "switch Moodle to English, whose worksheet says who was late. Download it again, run "
    "`hostwait roster` on it, and collect again"
)


@dataclass
class Collected:
    student: str
    submission: Submission
    handed_in: datetime | None = None
    """In UTC, as nbgrader keeps times."""
    is_estimate: bool = False
    """Whether that time was made up from the due date, to agree with the LMS's verdict."""
    is_listed: bool = False
    """Whether the LMS said anything of its time. If so, an earlier time no longer holds."""
    change: str = "new"
    remarks: list[str] = field(default_factory=list)


def set_times(
    items: list[Collected], kind: str, lesson: str, due: datetime | None, known: LmsStore
) -> list[str]:
    """Make each time agree with the LMS, whose verdict knows zones and extensions. Gives notes."""
    notes = _read_worksheets(items, due, known) if kind == "moodle" else []
    for item in items:
        item.is_listed |= item.submission.late is not None
    if due is None:
        if any(item.submission.late for item in items):
            notes.append(
                f"{lesson} has no due date here, so late work is marked and not penalised. For "
                "nbgrader's late penalties, set one and collect again."
            )
        return notes
    close = []
    for item in items:
        given = item.handed_in
        if item.submission.late:
            item.handed_in = max(item.handed_in or due, due + timedelta(seconds=1))
        elif item.handed_in and item.submission.late is False:
            item.handed_in = min(item.handed_in, due)
        elif item.handed_in:
            item.submission.late = item.handed_in > due
            close += [item.student] * (abs(item.handed_in - due) < _WIDEST_ZONE_GAP)
        item.is_estimate = item.handed_in != given
    if close:
        notes.append(
            f"The worksheet's times were read as {due.replace(tzinfo=UTC).astimezone():%Z}, this "
            f"machine's time zone. That decides whether these were late: {list_ids(close)}. If "
            f"Moodle shows you another zone, {_IN_ENGLISH}."
        )
    return notes


def _read_worksheets(items: list[Collected], due: datetime | None, known: LmsStore) -> list[str]:
    """Moodle's download says nothing of time, nor of drafts. Its worksheet does."""
    rows: dict[tuple[str, str], tuple[moodle.Worksheet, TableRow]] = {}
    for copy in reversed(known.worksheets):
        sheet = moodle.Worksheet.of(copy)
        for row in sheet.rows:
            participant = sheet.participant(row)
            rows[participant, copy.students[participant]] = sheet, row
    unlisted, doubtful, drafts = [], [], []
    for item in items:
        sheet_and_row = rows.get((item.submission.owner.lms_id, item.student))
        if not sheet_and_row:
            unlisted.append(item.student)
            continue
        sheet, row = sheet_and_row
        if status := sheet.draft_status(row):
            item.remarks.append(f"a draft: Moodle says {status!r}")
            drafts.append(item.student)
        if row[sheet.submitted] in ("", "-") and sheet.is_late(row) is None:
            unlisted.append(item.student)
        elif doubt := _take_time(item, sheet, row, due):
            item.remarks.append(doubt)
            doubtful.append(item.student)
    notes = []
    if drafts:
        notes.append(
            f"Drafts that were never submitted in Moodle, and will be graded: {list_ids(drafts)}. "
            f"To leave one out, move its folder out of submitted/."
        )
    if doubtful:
        notes.append(
            f"Not known to be late, and so not penalised: {list_ids(doubtful)}. If lateness "
            f"matters, {_IN_ENGLISH}."
        )
    if unlisted:
        notes.append(
            f"No worksheet says when {len(unlisted)} of these came in, nor whether they are "
            f"drafts: {list_ids(unlisted)}. If that matters, download this assignment's worksheet "
            "now, run `hostwait roster` on it, and collect again."
        )
    return notes


def _take_time(
    item: Collected, sheet: moodle.Worksheet, row: TableRow, due: datetime | None
) -> str:
    """Returns why the worksheet leaves it open whether the work was late, if it does."""
    item.is_listed, item.submission.late = True, sheet.is_late(row)
    local = sheet.handed_in(row)
    item.handed_in = local and local.astimezone(UTC).replace(tzinfo=None)
    if item.handed_in is None and item.submission.late:
        item.remarks.append(f"how late is unknown: cannot read the time {row[sheet.submitted]!r}")
    if item.submission.late is not None:
        return ""
    if item.handed_in is None:
        return f"cannot read the time {row[sheet.submitted]!r} for certain"
    if due and item.handed_in > due and sheet.has_own_dates(row):
        item.handed_in = None
        return "after the due date, but Moodle shows an extension or an override"
    return ""
