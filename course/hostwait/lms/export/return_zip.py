"""Builds the zip from which Canvas or Moodle gives each student their feedback or exam paper.

The names are those that `infer_comment_context_from_filename` in Canvas's
app/models/abstract_assignment.rb and Moodle's mod/assign/feedback/file/importziplib.php accept.
"""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import nbformat

from hostwait.classroom import gitignore
from hostwait.classroom.course import Course
from hostwait.classroom.grading import result_writer
from hostwait.classroom.grading.origin import Origin
from hostwait.classroom.grading.results import Status
from hostwait.classroom.lms_store import LmsStore
from hostwait.errors import UserError
from hostwait.lms import canvas
from hostwait.lms.export import column_matching
from hostwait.lms.roster.importer import list_ids
from hostwait.notebooks.files import is_notebook
from hostwait.writing import write_user_file

_SIGNATURE = b"Made by hostwait"
_HOW_TO_UPLOAD = {
    "canvas": 'Upload it with "Re-Upload Submissions" on the assignment\'s page.',
    "moodle": 'Upload it with "Upload multiple feedback files in a zip", after the worksheet.',
}
_UNREACHABLE = {
    "canvas": "Canvas takes a file only in reply to one that was collected from it",
    "moodle": "no participant number is known for this assignment",
}
_NOTICE = (
    "Canvas gave this feedback the name of the file that you handed in. "
    "It is not your notebook: do not save it over your work."
)


@dataclass
class PackResult:
    students: list[str]
    unreachable: list[str]
    """The students to whom the LMS cannot deliver a file."""


def pack(
    course: Course, lesson: str, kind: str, files: Mapping[str, Path], path: Path
) -> PackResult:
    """Write the zip that gives each student their file, in the LMS's assignment for `lesson`.

    Moodle needs only the assignment's worksheet, so it can deliver files before anything is handed
    in. Canvas cannot: it attaches a file only to that student's upload in that assignment.
    """
    _check_replaceable(path)
    gitignore.ignore(course.root, path)
    numbers = _participants(course, lesson) if kind == "moodle" else {}
    packed = PackResult([], [])
    with (
        write_user_file(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.comment = _SIGNATURE
        for student, file in files.items():
            if student in numbers:
                # Moodle splits the name at underscores, and expects the number as the second part.
                prefix = f"{student.replace('_', '-')}_{numbers[student]}_assignsubmission_file"
                archive.writestr(f"{prefix}_{file.name}", file.read_bytes())
            elif kind == "canvas" and (name := _canvas_upload(course, student, lesson)):
                archive.writestr(name, _convert_for_name(file, name))
            else:
                packed.unreachable.append(student)
                continue
            packed.students.append(student)
    return packed


def write_feedback(course: Course, lesson: str, kind: str, path: Path) -> list[str]:
    """Pack the feedback of everyone whose score is final. Returns notes."""
    pages, left_out = {}, defaultdict(list)
    with course.lock():
        for row in result_writer.refresh_feedback(course, lesson):
            page = course.feedback(row.student, lesson) / f"{lesson}.html"
            if row.status is Status.MISSING:
                continue
            if row.withheld:
                left_out["the score is withheld"].append(row.student)
            elif not page.is_file():
                left_out["there is no page: run `hostwait grade --force`"].append(row.student)
            else:
                pages[row.roster_id] = page
        packed = pack(course, lesson, kind, pages, path)
    left_out[_UNREACHABLE[kind]] = packed.unreachable
    return [
        f"{path} holds the feedback of {len(packed.students)}. {_HOW_TO_UPLOAD[kind]}",
        *(f"  Left out ({why}): {list_ids(who)}." for why, who in left_out.items() if who),
    ]


def write_papers(
    course: Course, exam: str, kind: str, papers: Mapping[str, Path], path: Path
) -> list[str]:
    """Pack each student's exam paper for the LMS to deliver. Returns notes."""
    if kind == "canvas" and not any(_canvas_upload(course, student, exam) for student in papers):
        raise UserError(
            "The papers are made, but Canvas gives a student a file only in reply to an upload. "
            "Have each student upload any notebook to the exam's assignment, download those, run "
            f"`hostwait collect {exam} DOWNLOAD.zip`, and then run this again."
        )
    packed = pack(course, exam, kind, papers, path)
    notes = [f"{path} holds the papers of {len(packed.students)}. {_HOW_TO_UPLOAD[kind]}"]
    if packed.unreachable:
        notes.append(f"  Left out ({_UNREACHABLE[kind]}): {list_ids(packed.unreachable)}.")
    return notes


def _check_replaceable(path: Path) -> None:
    if path.is_file() and path.stat().st_size:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as earlier:
            if earlier.comment == _SIGNATURE:
                return
        raise UserError(f"{path} is not a zip that hostwait made. Name another file.")


def _participants(course: Course, lesson: str) -> dict[str, str]:
    store = LmsStore.read(course)
    saved = column_matching.worksheet(store, lesson, sorted({lesson, *course.lessons()}))
    numbers = store.participants.get(lesson, {}) | (saved.students if saved else {})
    if not numbers:
        raise column_matching.no_worksheet([lesson])
    return {student: number for number, student in numbers.items()}


def _canvas_upload(course: Course, student: str, lesson: str) -> str | None:
    """Return Canvas's name for one of the student's uploads, preferring the newest notebook."""
    origin = Origin.read(course.submitted(student, lesson))
    names = [PurePosixPath(name).name for name in origin.files]
    uploads = [
        (is_notebook(Path(name)), name.lower().endswith(".zip"), int(match["upload"]), name)
        for name in names
        if (match := canvas.FILE_NAME.fullmatch(name)) and match["upload"]
    ]
    if not uploads or origin.lms != "canvas":
        return None
    # Canvas treats a name whose last part starts with "link" as a URL, and ignores the file.
    return re.sub(r"_(?=link[^_]*$)", "_re-", max(uploads)[-1])


def _convert_for_name(file: Path, name: str) -> bytes:
    """Convert `file` to the type of `name`, since Canvas names it after the student's upload."""
    if name.lower().endswith(".zip") and file.suffix != ".zip":
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as inner:
            inner.writestr(file.name, file.read_bytes())
        return data.getvalue()
    if is_notebook(Path(name)) and file.suffix == ".html":
        return _as_notebook(file.read_text("utf-8")).encode()
    return file.read_bytes()


def _as_notebook(page: str) -> str:
    """Wrap an HTML page in a notebook, using only markup that Jupyter shows when untrusted."""
    # Remove the page's styles, which would apply to all of Jupyter.
    body = re.sub(r"(?s)<(style|title)\b.*?</\1>|<!.*?>|</?(?:html|head|body|meta)\b.*?>", "", page)
    body = re.sub(r'(<span class="linenos">.*?)</span>', r"\1  </span>", body)
    body = re.sub(r"(?s)<nav>.*?</nav>", lambda nav: nav[0].replace("</a>", "</a><br>"), body)
    output = nbformat.v4.new_output("display_data", {"text/html": body.strip()})
    cells = [
        nbformat.v4.new_markdown_cell(_NOTICE, id="notice"),
        nbformat.v4.new_code_cell("# Running this cell clears it.", id="page", outputs=[output]),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(
        nbformat.writes(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}))
    )
