"""Groups the files of a Canvas or Moodle download by student, and writes each student's folder."""

import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from hostwait.classroom.grading.results import RECEIPTS
from hostwait.errors import UserError
from hostwait.lms import canvas, moodle
from hostwait.lms.collect import archive
from hostwait.lms.collect.archive import ArchiveEntry
from hostwait.lms.roster.people import Person, split_name
from hostwait.notebooks.files import is_notebook

_MAX_INNER_BYTES = 100 * 2**20
_MOODLE_MARK = "_assignsubmission_"
_COPY_NUMBER = re.compile(r"(\s*\(\d+\)|-\d+)+(?=\.ipynb)")


@dataclass
class Upload:
    entry: ArchiveEntry
    name: str
    """The file name that the student chose."""
    number: int = 0
    """Canvas numbers files in the order of their upload."""


@dataclass
class Submission:
    owner: Person
    late: bool | None = None
    uploads: list[Upload] = field(default_factory=list)


@dataclass
class Download:
    kind: str
    submissions: list[Submission]
    unmatched: list[tuple[str, str]]
    """The name of each file that matches no student, with the reason."""


def group_by_student(entries: list[ArchiveEntry]) -> Download:
    safe = [entry for entry in entries if not entry.error]
    parsed = {
        "moodle": [moodle.FILE_NAME.fullmatch(entry.name) for entry in safe],
        "canvas": [canvas.FILE_NAME.fullmatch(entry.name.rpartition("/")[2]) for entry in safe],
    }
    # Some of Moodle's file names also fit Canvas's pattern, so Moodle comes first and wins a tie.
    kind = max(parsed, key=lambda kind: sum(map(bool, parsed[kind])))
    if not any(parsed[kind]) and any(_MOODLE_MARK in entry.name for entry in safe):
        kind = "moodle"
    elif not any(parsed[kind]):
        contents = f"It holds {entries[0].name!r}" if entries else "It holds no files"
        raise UserError(
            f"{contents}, and nothing named as in a download from Canvas (NAME_USERID_FILEID_FILE) "
            "or Moodle (NAME_NUMBER_assignsubmission_file/FILE). Name the LMS's own download, "
            "or copy the work to submitted/STUDENT/LESSON/."
        )
    unmatched = [(entry.name, entry.error) for entry in entries if entry.error]
    # With anonymous (blind) marking, Moodle calls everyone "Participant" or its translation.
    owners = {match["id"]: match["name"] for match in parsed[kind] if match}
    names = set(owners.values())
    blind = kind == "moodle" and (names == {"Participant"} or (len(names) == 1 and len(owners) > 3))
    submissions: dict[str, Submission] = {}
    for entry, match in zip(safe, parsed[kind], strict=True):
        if not match:
            unmatched.append((entry.name, _why_unrecognised(entry.name, kind)))
            continue
        parts = match.groupdict()
        name = "" if blind else parts["name"] or ""
        owner = Person(0, [], *split_name(name), lms_id=parts["id"])
        submission = submissions.setdefault(owner.lms_id, Submission(owner))
        submission.uploads.append(Upload(entry, parts["file"], int(parts.get("upload") or 0)))
        if kind == "canvas":
            newest = max(submission.uploads, key=lambda upload: upload.number)
            submission.late = bool(parts["late"]) if newest.entry is entry else submission.late
    return Download(kind, list(submissions.values()), unmatched)


def _why_unrecognised(name: str, kind: str) -> str:
    if _MOODLE_MARK in name and kind == "moodle":
        return "it has no participant number, like the work of Moodle's default group"
    return f"it is not named as {kind.title()} names a submission"


def check_lesson(download: Download, lesson: str, others: list[str]) -> None:
    """Raise a UserError if the notebooks in the download are named after another lesson."""
    named = Counter(
        name
        for submission in download.submissions
        for name in {*others, lesson}
        if any(_is_named_after(upload.name, name) for upload in submission.uploads)
    )
    for name, count in named.most_common(1):
        if not named[lesson] and count > max(1, len(download.submissions) / 2):
            raise UserError(f"Its notebooks belong to {name}, not {lesson}. Name that lesson.")


def write_files(submission: Submission, lesson: str, folder: Path) -> list[str]:
    """Write the files, renaming the chosen notebook to LESSON.ipynb. Return remarks to show."""
    with ExitStack() as stack:
        uploads, remarks = _open_inner_zip(submission.uploads, folder.parent, stack)
        notebooks = [upload for upload in uploads if is_notebook(Path(upload.name))]
        notebooks = [each for each in notebooks if _is_named_after(each.name, lesson)] or notebooks
        chosen = _newest(notebooks)
        if len(notebooks) != 1:
            choice = f"the newest is {chosen.name}" if chosen else "all are kept as named"
            remarks.append(f"{len(notebooks)} notebooks, {choice}" if notebooks else "no notebook")
        # Reserve our file names: a student's own timestamp.txt would set their submission time.
        taken = set(RECEIPTS)
        # Keep every version. The grader chooses among them, as for files copied in by hand.
        base = PurePosixPath(chosen.name).parent if chosen else PurePosixPath()
        for upload in sorted(uploads, key=lambda upload: upload is not chosen):
            path = PurePosixPath(upload.name)
            path = path.relative_to(base) if path.is_relative_to(base) else path
            name = f"{lesson}.ipynb" if upload is chosen else _safe_path(path, taken)
            taken.add(name.casefold())
            upload.entry.copy_to(folder / name)
    return remarks


def _is_named_after(name: str, lesson: str) -> bool:
    ours, theirs = (re.sub(r"\W", "_", text.lower()) for text in (lesson, PurePosixPath(name).name))
    return ours in theirs


def _newest(notebooks: list[Upload]) -> Upload | None:
    """Return the only notebook, or the last upload if all are versions of one. Otherwise None."""
    if len(notebooks) <= 1:
        return next(iter(notebooks), None)
    versions = len({_COPY_NUMBER.sub("", upload.name) for upload in notebooks}) == 1
    ordered = len({upload.number for upload in notebooks}) == len(notebooks)
    return max(notebooks, key=lambda upload: upload.number) if versions and ordered else None


def _open_inner_zip(
    uploads: list[Upload], staging: Path, stack: ExitStack
) -> tuple[list[Upload], list[str]]:
    """Open a student's own zip. Students zip their notebook if the LMS refuses .ipynb files."""
    zips = [upload for upload in uploads if upload.name.lower().endswith(".zip")]
    plain = [upload for upload in uploads if upload not in zips]
    if not zips or any(is_notebook(Path(upload.name)) for upload in plain):
        return uploads, []
    outer = max(zips, key=lambda upload: upload.number)
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=staging)), "inner.zip")
    outer.entry.copy_to(copy)
    try:
        inner = [entry for entry in archive.entries(copy, stack) if not entry.error]
        if sum(entry.size for entry in inner) > _MAX_INNER_BYTES:
            raise UserError(f"It unpacks to over {_MAX_INNER_BYTES >> 20} MB.")
        for count, entry in enumerate(inner):  # Find damage now, so it affects only this student.
            entry.copy_to(copy.with_name(str(count)))
    except UserError as error:
        return uploads, [f"{outer.name} stays packed ({str(error).split('. ')[0].rstrip('.')})"]
    unpacked = [replace(outer, entry=entry, name=entry.name) for entry in inner]
    return [upload for upload in uploads if upload is not outer] + unpacked, []


def _safe_path(path: PurePosixPath, taken: set[str]) -> str:
    """Return a relative path that is valid on every operating system and is not in `taken`."""
    parts = [
        re.sub(r'[\x00-\x1f<>:"|?*]', "_", part)[-60:].strip(". ") or "_" for part in path.parts
    ]
    parts = parts[-4:] or ["_"]
    for depth in range(len(parts)):
        is_file = depth == len(parts) - 1
        while (key := "/".join(parts[: depth + 1]).casefold()) in taken or (
            is_file and f"{key}/" in taken
        ):
            parts[depth] = f"{len(taken)}_{parts[depth]}"
        if not is_file:
            taken.add(f"{key}/")
    return "/".join(parts)
