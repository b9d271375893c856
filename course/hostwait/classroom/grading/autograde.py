"""Grades every submission in a course that is new, has changed, or whose tests have changed."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from nbgrader.api import Student
from nbgrader.converters import Autograde
from sqlalchemy.exc import DatabaseError

from hostwait.classroom.assignment import Assignment
from hostwait.classroom.course import Course
from hostwait.classroom.grading import results
from hostwait.classroom.grading.gradebook_writer import GradebookWriter, GradedSubmission
from hostwait.classroom.grading.marks import read_marks
from hostwait.classroom.grading.record import GradingRecord, checker_digest, work_digest
from hostwait.classroom.grading.result_writer import ResultWriter
from hostwait.classroom.grading.results import GradeRow
from hostwait.classroom.plugins.grade_submission import cores
from hostwait.errors import UserError, command
from hostwait.notebooks import document, files
from hostwait.notebooks.reading import printable
from hostwait.runner.grader.run import Runner
from hostwait.runner.outcome import Outcome, Status

_BATCH_SIZE = 25
_BATCH_SECONDS = 3

Progress = Callable[[int, int], None]  # Called with the number of finished and of all submissions.


@dataclass
class GradingReport:
    """The result of one grading run for one lesson."""

    lesson: str
    rows: list[GradeRow] = field(default_factory=list)
    graded: list[str] = field(default_factory=list)  # The students whose work was run this time.
    old_scores: dict[str, float] = field(default_factory=dict)  # Only those that the run changed.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GradingOptions:
    """None means the default: all cores, all students, the last `reveal`, the course's setting."""

    jobs: int | None = None
    force: bool = False
    sandbox: bool = True
    reveal: bool | None = None
    only: set[str] | None = None
    create_students: bool | None = None


def grade(
    course: Course,
    lessons: Sequence[str],
    options: GradingOptions,
    progress: Progress = lambda done, total: None,
) -> list[GradingReport]:
    """Update autograded/, feedback/ and the gradebook for each lesson that has submissions."""
    with course.lock(), explain_errors(course), ExitStack() as stack:
        folders = stack.enter_context(ExitStack())  # Removed after the threads have stopped.
        jobs = options.jobs or cores()
        pool = stack.enter_context(ThreadPoolExecutor(jobs))
        gradings = [
            _Grading(Assignment.open(course, name), options)
            for name in lessons
            if course.has_work(name)
        ]
        active = [grading.assignment for grading in gradings if grading.pending]
        done, total = 0, sum(len(grading.pending) for grading in gradings)
        if active:
            # The runner is entered after the pool, so it closes first and stops running notebooks.
            references = [assignment.shared_lesson for assignment in active]
            runner = active[0].settings.runner(course.directory, references, options.sandbox)
            stack.enter_context(runner)
            progress(done, total)
        for grading in gradings:
            if grading.pending:
                folders.enter_context(grading.writer)
            for _ in grading.run(runner, pool, jobs) if grading.pending else ():
                progress(done := done + 1, total)
            grading.finish()
        return [grading.report for grading in gradings]


def misplaced_notebooks(course: Course) -> list[Path]:
    """Find notebooks in submitted/ that are outside every lesson's folder, and so look missing."""
    students, names = course.submitters(), [*course.lessons(), *course.lost_exams()]
    expected = {course.submitted(student, name) for student in students for name in names}
    found = []
    for parent, folders, filenames in os.walk(course.root / course.directory.submitted_directory):
        folders[:] = [
            f for f in folders if files.is_relevant_name(f) and Path(parent, f) not in expected
        ]
        found += [Path(parent, name) for name in filenames if files.is_relevant_name(name)]
    return sorted(filter(files.is_notebook, found))


@contextmanager
def explain_errors(course: Course) -> Iterator[None]:
    safe = "What was graded so far is saved, and no earlier grade is lost."
    full = f"The disk is full. {safe} Free some space and run the command again."
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(full) from None
        raise UserError(f"Grading stopped: {error}. {safe} Fix that and run it again.") from None
    except DatabaseError as error:
        if "full" in str(error.orig):
            raise UserError(full) from None
        raise UserError(
            f"The gradebook of {course.root} cannot be used: {error.orig}. {safe} Check that the "
            "disk has room and that no other program is writing to it, then run the command again."
        ) from None


class _Grading:
    """Grades the submissions to one lesson."""

    def __init__(self, assignment: Assignment, options: GradingOptions) -> None:
        self.assignment, self.options = assignment, options
        self.course, self.name = assignment.course, assignment.name
        self.report = GradingReport(self.name)
        self.stored = self._stored_scores()
        assignment.register()
        self.writer = ResultWriter(assignment)
        excluded = self._excluded()
        rows = results.rows_of(assignment, options.only)
        self.accepted = {row.student for row in rows if row.accepted}
        self.pending = [
            row.student
            for row in rows
            if row.status is not Status.MISSING and row.student not in excluded
            if not assignment.blocking_error(row.student)
            if options.force or row.record is None or row.record.checker != checker_digest()
        ]

    def _stored_scores(self) -> dict[str, float]:
        """Return the scores as they were last saved in the gradebook, even if they are stale."""
        with self.course.gradebook() as gradebook:
            return {
                student: round(sum(m.score for m in marks.cells.values()) - marks.stored_penalty, 6)
                for student, marks in read_marks(gradebook, self.name).items()
                if any(mark.auto is not None for mark in marks.cells.values())
            }

    def _excluded(self) -> set[str]:
        """Return the students to skip, because of nbgrader's settings or an invalid folder name."""
        course, students = self.course, self.course.submitters()
        excluded = set(course.directory.student_id_exclude.split(","))
        for student in students:
            if student != printable(student):
                self.report.warnings.append(f"Rename {student!a}: its name is not valid UTF-8.")
                excluded.add(student)
        create = self.options.create_students
        if create is None:
            create = Autograde(coursedir=course.directory, config=course.config).create_student
        if not create:
            with course.gradebook() as gradebook:
                enrolled = {student for (student,) in gradebook.db.query(Student.id)}
            if unknown := students - enrolled - self.assignment.roster_ids.keys():
                listed = ", ".join(sorted(unknown))
                self.report.warnings.append(f"Not in the gradebook, so not graded: {listed}.")
                excluded |= unknown
        return excluded

    def run(self, runner: Runner, pool: ThreadPoolExecutor, jobs: int) -> Iterator[None]:
        """Grade the pending submissions, and yield once after each."""
        model = pool.submit(runner.run, self.assignment.shared_lesson, self.assignment.source)
        batch: list[tuple[GradedSubmission, Path]] = []
        saved = time.monotonic()
        futures = (pool.submit(self._grade, runner, student) for student in self.pending)
        with self.course.gradebook() as gradebook:
            db_writer = GradebookWriter(gradebook, self.name)
            for future in _as_completed(futures, window=2 * jobs):
                batch.append(future.result())
                if len(batch) >= _BATCH_SIZE or time.monotonic() - saved > _BATCH_SECONDS:
                    self._save(db_writer, batch)
                    batch, saved = [], time.monotonic()
                yield
            self._save(db_writer, batch)
        self.report.graded = self.pending
        self.report.warnings += [
            f"The model answer fails {test.grade_id}, so the test may be wrong: "
            + test.diagnosis.partition("\n")[0]
            for test in model.result().tests
            if not test.passed
        ]

    def _grade(self, runner: Runner, student: str) -> tuple[GradedSubmission, Path]:
        folder = self.course.submitted(student, self.name)
        digests = work_digest(folder), self.assignment.digest(student)
        old = GradingRecord.read(self.course.autograded(student, self.name))
        same_work = old is not None and old.matches(folder)
        try:
            outcome = self.assignment.run(runner, student)
        except (UserError, OSError):
            raise
        except Exception as error:  # One bad notebook must not stop the grading of the others.
            message = f"hostwait failed on this notebook: {error!r}."
            outcome = Outcome(Status.UNREADABLE, message, transient=True)
        record = GradingRecord.of(outcome, *digests)
        if old and same_work:
            if old.version == 1 and student in self.accepted:
                old = replace(old, accepted=record.message)  # The wording may have changed.
            record = record.with_decisions_of(old)
        was_under_review = bool(old and old.status is Status.REVIEW)
        earlier_points = {test.grade_id: test.points for test in old.tests} if old else {}
        entry = GradedSubmission(student, outcome, not same_work, was_under_review, earlier_points)
        notebook = outcome.notebook
        if notebook and outcome.status is Status.REVIEW:
            accept = command("hostwait", "accept", self.name, student)
            note = f"This score is held for review. Change any marks, and then run `{accept}`."
            notebook = document.with_note(notebook, note)
        return entry, self.writer.prepare(student, record, notebook)

    def _save(self, db_writer: GradebookWriter, batch: list[tuple[GradedSubmission, Path]]) -> None:
        # Save the gradebook first, because a record is valid only if the gradebook agrees with it.
        db_writer.save([entry for entry, _ in batch])
        for entry, prepared in batch:
            self.writer.publish(entry.student, prepared)

    def finish(self) -> None:
        """Update lateness and feedback, including for submissions that were not run again."""
        self.report.rows = self.writer.refresh(self.options.only, self.options.reveal)
        for row in self.report.rows:
            if self.stored.get(row.student, row.score) != row.score:
                self.report.old_scores[row.student] = self.stored[row.student]


def _as_completed(
    futures: Iterable[Future[tuple[GradedSubmission, Path]]], window: int
) -> Iterator[Future[tuple[GradedSubmission, Path]]]:
    """Like `concurrent.futures.as_completed`, but keeps only `window` futures, to limit memory."""
    running = set()
    for future in futures:
        running.add(future)
        if len(running) >= window:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from finished
    while running:
        finished, running = wait(running, return_when=FIRST_COMPLETED)
        yield from finished
