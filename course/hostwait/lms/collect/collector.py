"""Unpacks a Canvas or Moodle download into submitted/. Replaced work moves to lms/replaced/."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from hostwait.classroom import gitignore, lms_store, staging
from hostwait.classroom.course import Course
from hostwait.classroom.exams import exam_folder
from hostwait.classroom.grading import result_writer
from hostwait.classroom.grading.marks import due_date
from hostwait.classroom.grading.origin import ORIGIN, Origin
from hostwait.classroom.grading.results import TIMESTAMP, student_files
from hostwait.classroom.lms_store import LmsStore
from hostwait.errors import UserError
from hostwait.lms import moodle
from hostwait.lms.collect import archive, download, submission_times
from hostwait.lms.collect.download import Download, Submission
from hostwait.lms.collect.submission_times import Collected
from hostwait.lms.roster.importer import list_ids
from hostwait.lms.roster.people import could_be_one_name
from hostwait.lms.roster.students import Matches, Students
from hostwait.lms.roster.table import normalize_text
from hostwait.notebooks import files


@dataclass
class Collection:
    kind: str
    collected: list[Collected] = field(default_factory=list)
    unmatched: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def collect(course: Course, lesson: str, path: Path) -> Collection:
    with course.lock(), course.gradebook() as gradebook, ExitStack() as stack:
        store = LmsStore.read(course)
        gitignore.ignore(course.root, path)
        temporary = stack.enter_context(staging.folder(course.root))
        try:
            found = download.group_by_student(archive.entries(path, stack))
            if not _has_only_dummy_uploads(course, lesson):
                download.check_lesson(found, lesson, course.lessons())
            result = _match(found, lesson, Students(course, gradebook, store))
            due = due_date(gradebook, lesson)
            result.notes += submission_times.set_times(
                result.collected, found.kind, lesson, due, store
            )
            # Everything is unpacked before anything moves, so a damaged archive changes nothing.
            unpacked = 0
            for item in result.collected:
                unpacked += _stage(item, lesson, found.kind, temporary / item.student)
                archive.check_total(unpacked)  # Students' own zips count too.
        except UserError as error:
            raise UserError(f"Nothing was collected from {path}. {error}") from None
        with store.writing(course):
            gradebook.db.commit()
        for item in result.collected:
            _install(course, item, lesson, temporary / item.student)
    return result


def _has_only_dummy_uploads(course: Course, lesson: str) -> bool:
    """Whether an exam has only the dummy uploads that Canvas needs to send students the papers."""
    exam = exam_folder.ExamFolder(course.root, lesson)
    handed_in = (course.submitted(student, lesson) for student in course.submitters())
    return lesson in course.exams() and not any(map(exam.owners, handed_in))


def _match(found: Download, lesson: str, students: Students) -> Collection:
    if found.kind == "moodle":
        _remove_group_work(found, students)
    result = Collection(found.kind, unmatched=list(found.unmatched))
    matches = students.match([each.owner for each in found.submissions], found.kind)
    if found.kind == "moodle":
        _drop_false_name_matches(matches, found, students.store)
    has_roster = bool(students.store.sources)
    misnamed = []
    for position, submission in enumerate(found.submissions):
        student = matches.students.get(position)
        if student is None and has_roster:
            reason = _why_unmatched(submission, found.kind, matches.ambiguous.get(position))
            result.unmatched += [(upload.entry.name, reason) for upload in submission.uploads]
            continue
        if student is None:
            student = students.new_id(submission.owner, found.kind)
            students.put(student, submission.owner, found.kind)
        remarks = ["matched by name"] * (position in matches.by_name)
        name, known = submission.owner.name, students.known.get(student)
        if found.kind == "canvas" and known and not could_be_one_name(name, known.name):
            remarks.append(f"named {name!r}, not {known.name}: a group's work?")
            misnamed.append(student)
        result.collected.append(Collected(student, submission, remarks=remarks))
    if not result.collected:
        lines = [f"{name!r}: {reason}" for name, reason in result.unmatched]
        raise UserError("\n  ".join(["No file belongs to a student of this course:", *lines]))
    if misnamed:
        result.notes.append(
            "Canvas stores a group's work under the group's name and one member's id. Only these "
            f"get a grade for it, and other members show as missing: {list_ids(misnamed)}."
        )
    if not has_roster:
        result.notes.append(
            "No roster has been imported, so the students come from the file names, and a group "
            "would be taken for a student. To upload "
            f"grades, run `hostwait roster` on your file from {found.kind.title()}."
        )
    if found.kind == "moodle":
        numbers = {item.submission.owner.lms_id: item.student for item in result.collected}
        participants = students.store.participants
        participants[lesson] = participants.pop(lesson, {}) | numbers
    return result


def _remove_group_work(found: Download, students: Students) -> None:
    """Remove group work. Moodle labels it with the group's id, which may equal a participant's."""
    groups: dict[str, list[str]] = {}
    for saved in reversed(students.store.worksheets):
        for name, members in moodle.Worksheet.of(saved).groups().items():
            groups[name] = [saved.students[member] for member in members]
    people = {normalize_text(person.name) for person in students.known.values()}
    for submission in list(found.submissions):
        name = submission.owner.name
        if normalize_text(name) in groups and normalize_text(name) not in people:
            reason = (
                f"it is the work of the group {name} ({list_ids(groups[normalize_text(name)])}); "
                "to grade it, copy it to submitted/STUDENT/LESSON/ for each member"
            )
            found.unmatched += [(upload.entry.name, reason) for upload in submission.uploads]
            found.submissions.remove(submission)


def _drop_false_name_matches(matches: Matches, found: Download, store: LmsStore) -> None:
    """Undo a match by name if this assignment's worksheet gives that student another number."""
    numbers = {found.submissions[i].owner.lms_id: who for i, who in matches.students.items()}
    for saved in store.worksheets:
        if len(numbers.items() & saved.students.items()) > len(matches.by_name):
            for position in matches.by_name:
                if matches.students.get(position) in saved.students.values():
                    del matches.students[position]


def _why_unmatched(submission: Submission, kind: str, ambiguous: list[str] | None) -> str:
    number = submission.owner.lms_id
    if number.startswith("anon_"):
        return "it is anonymous; turn off anonymous grading in Canvas and download again"
    roster = "a fresh Canvas gradebook" if kind == "canvas" else "this assignment's worksheet"
    who = "Canvas user" if kind == "canvas" else "participant"
    detail = f", and the name could be {' or '.join(ambiguous)}" if ambiguous else ""
    if kind == "moodle" and not ambiguous:
        detail = f" as {submission.owner.name}, which may be a group" * bool(submission.owner.name)
    return f"{who} {number} is on no roster{detail}; run `hostwait roster` on {roster}"


def _stage(item: Collected, lesson: str, kind: str, folder: Path) -> int:
    """Unpack a submission into the temporary `folder`, and return its size in bytes."""
    item.remarks += download.write_files(item.submission, lesson, folder)
    names = [upload.entry.name for upload in item.submission.uploads]
    time = f"{item.handed_in:%Y-%m-%d %H:%M:%S.%f} UTC" if item.handed_in else ""
    Origin(kind, names, item.submission.late, time if item.is_estimate else "").write(folder)
    if time:
        (folder / TIMESTAMP).write_text(time)
    return sum(path.stat().st_size for path in folder.rglob("*"))


def _install(course: Course, item: Collected, lesson: str, staged: Path) -> None:
    target = course.submitted(item.student, lesson)
    target.parent.mkdir(parents=True, exist_ok=True)
    work = _file_hashes(staged)
    if target.exists() and _file_hashes(target) == work:
        item.change = "unchanged"
        if item.time_from_lms and _time_of(staged) != _time_of(target):
            result_writer.withdraw_feedback(course, item.student, lesson)
        (staged / ORIGIN).replace(target / ORIGIN)
        if item.handed_in:
            (staged / TIMESTAMP).replace(target / TIMESTAMP)
        elif item.time_from_lms:
            (target / TIMESTAMP).unlink(missing_ok=True)
        return
    if target.exists():
        backups = course.root / lms_store.FOLDER / "replaced" / item.student / lesson
        backups.mkdir(parents=True, exist_ok=True)
        earlier = [path for path in backups.iterdir() if path.name.isdecimal()]
        if any(_file_hashes(path) == work for path in earlier):
            item.remarks.append("back to a version that was replaced before: an old download?")
        if not item.submission.late and _time_of(staged) and _time_of(staged) == _time_of(target):
            item.remarks.append("new work with the old time: is the worksheet out of date?")
        backup = backups / str(max((int(path.name) for path in earlier), default=0) + 1)
        result_writer.withdraw_feedback(course, item.student, lesson)
        shutil.move(target, backup)
        item.change = "replaced"
        item.remarks.append(f"the earlier one is in {backup.relative_to(course.root).as_posix()}")
    shutil.move(staged, target)


def _time_of(folder: Path) -> bytes:
    path = folder / TIMESTAMP
    return path.read_bytes() if files.is_regular_file(path) else b""


def _file_hashes(folder: Path) -> dict[Path, bytes]:
    return {
        path.relative_to(folder): files.sha256(path)
        for path in student_files(folder)
        if files.is_regular_file(path)
    }
