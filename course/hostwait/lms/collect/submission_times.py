"""Works out the time of each collected submission, and reports those whose time is uncertain."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from hostwait.classroom.lms_store import LmsStore
from hostwait.lms import moodle
from hostwait.lms.collect.download import Submission
from hostwait.lms.roster.importer import list_ids
from hostwait.lms.roster.table import TableRow

_MAX_ZONE_DIFFERENCE = timedelta(hours=26)
_USE_ENGLISH = (
    "switch Moodle to English, whose worksheet says who was late. Download it again, run "
    "`hostwait roster` on it, and collect again"
)


@dataclass
class Collected:
    student: str
    submission: Submission
    handed_in: datetime | None = None
    """In UTC, which is how nbgrader stores times."""
    is_estimate: bool = False
    """Whether `handed_in` was derived from the due date, to agree with the LMS about lateness."""
    time_from_lms: bool = False
    """Whether the LMS gave a time or a late flag. If so, the time stored earlier is discarded."""
    change: str = "new"
    remarks: list[str] = field(default_factory=list)


def set_times(
    items: list[Collected], kind: str, lesson: str, due: datetime | None, store: LmsStore
) -> list[str]:
    """Make times agree with the LMS's late flag, which knows zones and extensions. Return notes."""
    notes = _read_worksheets(items, due, store) if kind == "moodle" else []
    for item in items:
        item.time_from_lms |= item.submission.late is not None
    if due is None:
        if any(item.submission.late for item in items):
            notes.append(
                f"{lesson} has no due date here, so late work is marked and not penalised. For "
                "nbgrader's late penalties, set one and collect again."
            )
        return notes
    near_due = []
    for item in items:
        given = item.handed_in
        if item.submission.late:
            item.handed_in = max(item.handed_in or due, due + timedelta(seconds=1))
        elif item.handed_in and item.submission.late is False:
            item.handed_in = min(item.handed_in, due)
        elif item.handed_in:
            item.submission.late = item.handed_in > due
            near_due += [item.student] * (abs(item.handed_in - due) < _MAX_ZONE_DIFFERENCE)
        item.is_estimate = item.handed_in != given
    if near_due:
        notes.append(
            f"The worksheet's times were read as {due.replace(tzinfo=UTC).astimezone():%Z}, this "
            f"machine's time zone. That decides whether these were late: {list_ids(near_due)}. If "
            f"Moodle shows you another zone, {_USE_ENGLISH}."
        )
    return notes


def _read_worksheets(items: list[Collected], due: datetime | None, store: LmsStore) -> list[str]:
    """Read times and draft states from the worksheets, because Moodle's download has neither."""
    rows: dict[tuple[str, str], tuple[moodle.Worksheet, TableRow]] = {}
    for saved in reversed(store.worksheets):
        sheet = moodle.Worksheet.of(saved)
        for row in sheet.rows:
            participant = sheet.participant(row)
            rows[participant, saved.students[participant]] = sheet, row
    unlisted, uncertain, drafts = [], [], []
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
        elif reason := _read_time(item, sheet, row, due):
            item.remarks.append(reason)
            uncertain.append(item.student)
    notes = []
    if drafts:
        notes.append(
            f"Drafts that were never submitted in Moodle, and will be graded: {list_ids(drafts)}. "
            f"To leave one out, move its folder out of submitted/."
        )
    if uncertain:
        notes.append(
            f"Not known to be late, and so not penalised: {list_ids(uncertain)}. If lateness "
            f"matters, {_USE_ENGLISH}."
        )
    if unlisted:
        notes.append(
            f"No worksheet says when {len(unlisted)} of these came in, nor whether they are "
            f"drafts: {list_ids(unlisted)}. If that matters, download this assignment's worksheet "
            "now, run `hostwait roster` on it, and collect again."
        )
    return notes


def _read_time(
    item: Collected, sheet: moodle.Worksheet, row: TableRow, due: datetime | None
) -> str:
    """Set the item's time from its row. Return why its lateness is uncertain, or else ""."""
    item.time_from_lms, item.submission.late = True, sheet.is_late(row)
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
