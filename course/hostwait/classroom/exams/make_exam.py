"""Makes an exam in a course folder, or adds what it lacks. It changes no file that is there."""

import hashlib
import hmac
import json
import multiprocessing
import os
import re
import secrets
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nbgrader.api import Student

from hostwait import standalone
from hostwait.classroom.assignment import Exam
from hostwait.classroom.course import Course
from hostwait.classroom.exams import exam_folder, printing
from hostwait.classroom.identity import roster_ids
from hostwait.classroom.plugins.grade_submission import cores
from hostwait.classroom.reference import as_handed_out
from hostwait.errors import UserError
from hostwait.exams import cells, kinds, paper
from hostwait.lessons import LAST_LESSON
from hostwait.writing import replacing

QUESTIONS = 8
_FEW = 24  # Papers. Fewer are made sooner than another process has imported torch.


@dataclass(frozen=True)
class ExamOptions:
    """None is the default for a new exam, and for one that exists whatever it was made with."""

    lessons: Sequence[int] | None = None
    questions: int | None = None
    take_home: bool = False


@dataclass
class CreatedExam:
    folder: exam_folder.ExamFolder
    students: list[str]
    new: list[str] = field(default_factory=list)


def make(course: Course, name: str, wishes: ExamOptions) -> CreatedExam:
    folder = exam_folder.ExamFolder(course.root, name)
    with course.lock():
        people = _roster(course)
        try:
            if name in course.exams():
                _check_wishes(folder, wishes)
            else:
                _begin(course, folder, wishes)
            due = [
                student for student in people if not all(map(Path.exists, _files(folder, student)))
            ]
            if due:
                _add(course, folder, {student: people[student] for student in due})
            _bind(folder, list(people))
        except OSError as error:
            raise UserError(
                f"Cannot write to {folder.path}: {error.strerror}. The papers made so far are "
                "whole. Mend that, and run the command again."
            ) from None
        Exam(course, name).register()
    return CreatedExam(folder, list(people), due)


def _roster(course: Course) -> dict[str, str]:
    """Each student's full name."""
    with course.gradebook() as gradebook:
        query = gradebook.db.query(Student.id, Student.first_name, Student.last_name)
        people = {student: " ".join(filter(None, name)) for student, *name in sorted(query)}
        for alias in roster_ids(course, gradebook):
            people.pop(alias, None)
    if not people:
        raise UserError(
            "The roster is empty, so there is nobody to make a paper for. "
            "Import your class with `hostwait roster FILE`, and run this again."
        )
    for student in people:
        if re.search(r"[/\\\0]", student) or not student.strip(". "):
            raise UserError(
                f"The student id {student!r} cannot name a folder. Remove or rename it."
            )
    return people


def _chosen(wishes: ExamOptions) -> tuple[list[int], list[str]]:
    numbers = sorted(wishes.lessons or range(1, LAST_LESSON + 1))
    possible = [kind for kind in kinds.covering(numbers) if kind.is_repair or not wishes.take_home]
    if not possible:
        raise UserError(
            f"No {'repair' if wishes.take_home else 'kind of question'} belongs to these lessons. "
            "Widen --lessons. Repairs need one of the lessons 8 to 12, or 20."
        )
    count = wishes.questions or (len(possible) if wishes.take_home else QUESTIONS)
    return numbers, [kind.name for kind in kinds.choose(possible, count)]


def _begin(course: Course, folder: exam_folder.ExamFolder, wishes: ExamOptions) -> None:
    name = folder.name
    if not re.fullmatch(r"\w[\w-]*", name) or name.isdecimal():
        raise UserError(
            f"{name!r} cannot name an exam. Use letters, digits, - and _, and not a bare number, "
            "which would mean a lesson."
        )
    with course.gradebook() as gradebook:
        taken = [assignment.name for assignment in gradebook.assignments]
    taken += [path.name for path in course.source.glob("*")] + course.exams()
    held = any(folder.path.glob("*/*"))
    if held or name.casefold() in map(str.casefold, taken):
        what = (
            f"{folder.path} has papers but no {exam_folder.MANIFEST}"
            if held
            else "the course has it"
        )
        raise UserError(f"The name {name} is taken: {what}. Choose another.")
    numbers, chosen = _chosen(wishes)
    folder.path.mkdir(parents=True, exist_ok=True)
    _write(folder.path.parent / ".gitignore", "# Secrets, keys and papers stay out of git.\n*\n")
    secret = secrets.token_hex(32)
    (folder.path / "secret").touch(0o600)
    (folder.path / "secret").write_text(secret + "\n", encoding="utf-8")
    fingerprint = _generators(chosen, numbers)
    folder.save(exam_folder.Manifest(numbers, chosen, _derived(secret, "fingerprint"), fingerprint))


def _check_wishes(folder: exam_folder.ExamFolder, wishes: ExamOptions) -> None:
    made = folder.manifest
    if (
        (wishes.lessons and sorted(wishes.lessons) != made.lessons)
        or (wishes.questions and wishes.questions != len(made.kinds))
        or (wishes.take_home and not all(kind.startswith("repair_") for kind in made.kinds))
    ):
        raise UserError(
            f"The name {folder.name} is taken by an exam of {len(made.kinds)} questions on the "
            f"lessons {', '.join(map(str, made.lessons))}. Choose another name, or leave out "
            "--lessons, --questions and --take-home to add papers to that exam."
        )


def _derived(secret: str, *purpose: str) -> str:
    return hmac.new(secret.encode(), json.dumps(purpose).encode(), "sha256").hexdigest()


def _generators(chosen: Sequence[str], numbers: Collection[int]) -> str:
    """A fingerprint of what the generators do, which a change to their comments leaves alone."""
    if not set(chosen) <= kinds.KINDS.keys():
        return ""
    total = hashlib.sha256()
    for seed in "abc":
        items = paper.draw([kinds.KINDS[name] for name in chosen], seed, max(numbers))
        total.update(json.dumps(cells.key("", "", "", items, 0)).encode())
    return total.hexdigest()


def _secret(folder: exam_folder.ExamFolder) -> str:
    path = folder.path / "secret"
    secret = path.read_text("utf-8-sig", errors="replace").strip() if path.is_file() else ""
    if not secret or _derived(secret, "fingerprint") != folder.manifest.secret:
        raise UserError(
            f"{path} is {'not the secret of this exam' if secret else 'lost'}, and no paper can be "
            "added without it. Put it back from a backup, or make an exam of another name for the "
            "students who have none. Papers that were handed out are still graded by their keys."
        )
    return secret


def _add(course: Course, folder: exam_folder.ExamFolder, people: dict[str, str]) -> None:
    secret, made = _secret(folder), folder.manifest
    if _generators(made.kinds, made.lessons) != made.generators:
        raise UserError(
            f"{folder.name} was made by another version of hostwait's generators, so new papers "
            f"would not be like the others. Without one: {', '.join(people)}. Install that version "
            "to add them, or make an exam of another name for them. Papers that were handed out "
            "are still graded by their keys."
        )
    for student in people:
        digits = _derived(secret, "code", student).upper()
        made.codes[student] = "-".join(digits[at : at + 4] for at in (0, 4, 8))
    folder.save(made)
    jobs = [(course.root, folder.name, secret, *person) for person in people.items()]
    if len(jobs) <= _FEW or cores() == 1:
        for job in jobs:
            _write_paper(course, *job[1:])
        return
    workers = min(cores(), len(jobs) // _FEW + 1)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, initializer=_end_with_parent) as pool:
        list(pool.map(_in_worker, jobs, chunksize=4))


def _end_with_parent() -> None:
    """A worker of a pool would otherwise wait for ever after its parent was killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent, "this runs in a worker"
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_worker(job: tuple[Path, str, str, str, str]) -> None:
    _write_paper(_worker_course(job[0]), *job[1:])


@cache
def _worker_course(root: Path) -> Course:
    import torch

    torch.set_num_threads(1)
    return Course(root)


def _files(folder: exam_folder.ExamFolder, student: str) -> list[Path]:
    notebooks = folder.key(student), folder.paper(student)
    return [*notebooks, *(path.with_suffix(".html") for path in notebooks)]


def _write_paper(course: Course, name: str, secret: str, student: str, full_name: str) -> None:
    folder = exam_folder.ExamFolder(course.root, name)
    made, seed = folder.manifest, _derived(secret, "paper", student)
    code = made.codes[student]
    items = paper.draw([kinds.KINDS[kind] for kind in made.kinds], seed, max(made.lessons))
    key, handed_out, solved_page, page = _files(folder, student)
    hidden_seed = int(_derived(secret, "inputs", student)[:7], 16)
    _write(key, json.dumps(cells.key(name, student, code, items, hidden_seed), indent=1) + "\n")
    notebook = as_handed_out(course.directory, course.config, key)
    _write(handed_out, json.dumps(notebook, indent=1, sort_keys=True) + "\n")
    for path, solved in ((solved_page, True), (page, False)):
        _write(path, printing.page(name, printing.Paper(student, full_name, code, items), solved))


def _write(path: Path, text: str) -> None:
    """Whole or not at all, and only if there is no such file."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", newline="\n")


def _bind(folder: exam_folder.ExamFolder, students: Sequence[str]) -> None:
    """One page of all papers and one of all keys, so that a class is one job for the printer."""
    for name, notebook in (("papers", folder.paper), ("keys", folder.key)):
        pages = [notebook(student).with_suffix(".html") for student in students]
        with replacing(folder.path / f"{name}.html") as draft:
            draft.write_text(printing.combine_pages(pages), encoding="utf-8")


def write_standalone(made: CreatedExam) -> None:
    for student in made.students:
        notebook = standalone.convert(json.loads(made.folder.paper(student).read_bytes()))
        target = made.folder.standalone(student)
        try:
            _write(target, json.dumps(notebook, indent=1, sort_keys=True) + "\n")
        except OSError as error:
            raise UserError(f"Cannot write {target}: {error.strerror}.") from None
