"""Grades a course: every submission that is new, has changed, or faces changed tests."""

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

Progress = Callable[[int, int], None]  # Told how many submissions are done, and of how many.


@dataclass
class GradingReport:
    """What one run did to one lesson."""

    lesson: str
    rows: list[GradeRow] = field(default_factory=list)
    graded: list[str] = field(default_factory=list)  # The students whose work was run this time.
    earlier: dict[str, float] = field(default_factory=dict)  # Scores that the run has changed.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GradingOptions:
    """None leaves a choice to the course: its cores, its students, its settings, its last run."""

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
    """Bring autograded/, feedback/ and the gradebook up to date for the lessons that have work."""
    with course.lock(), explain_errors(course), ExitStack() as stack:
        folders = stack.enter_context(ExitStack())  # Removed once no thread writes to them.
        jobs = options.jobs or cores()
        pool = stack.enter_context(ThreadPoolExecutor(jobs))
        gradings = [
            _Grading(Assignment.open(course, name), options)
            for name in lessons
            if course.has_work(name)
        ]
        busy = [grading.assignment for grading in gradings if grading.due]
        done, total = 0, sum(len(grading.due) for grading in gradings)
        if busy:
            # Entered after the pool and so closed before it, which stops the running notebooks.
            references = [assignment.common for assignment in busy]
            runner = busy[0].settings.runner(course.directory, references, options.sandbox)
            stack.enter_context(runner)
            progress(done, total)
        for grading in gradings:
            if grading.due:
                folders.enter_context(grading.filing)
            for _ in grading.run(runner, pool, jobs) if grading.due else ():
                progress(done := done + 1, total)
            grading.finish()
        return [grading.report for grading in gradings]


def misplaced_notebooks(course: Course) -> list[Path]:
    """Notebooks in submitted/ that lie in no lesson's folder, and so would pass for missing."""
    students, names = course.submitters(), [*course.lessons(), *course.lost_exams()]
    expected = {course.submitted(student, name) for student in students for name in names}
    found = []
    for parent, folders, held in os.walk(course.root / course.directory.submitted_directory):
        folders[:] = [f for f in folders if files.is_work(f) and Path(parent, f) not in expected]
        found += [Path(parent, name) for name in held if files.is_work(name)]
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
        raise UserError(f"Grading stopped: {error}. {safe} Mend that and run it again.") from None
    except DatabaseError as error:
        if "full" in str(error.orig):
            raise UserError(full) from None
        raise UserError(
            f"The gradebook of {course.root} cannot be used: {error.orig}. {safe} Check that the "
            "disk has room and that no other program is writing to it, then run the command again."
        ) from None


class _Grading:
    """The work on one lesson."""

    def __init__(self, assignment: Assignment, options: GradingOptions) -> None:
        self.assignment, self.options = assignment, options
        self.course, self.name = assignment.course, assignment.name
        self.report = GradingReport(self.name)
        self.before = self._stored_scores()
        assignment.register()
        self.filing = ResultWriter(assignment)
        left_out = self._left_out()
        rows = results.rows_of(assignment, options.only)
        self.accepted = {row.student for row in rows if row.accepted}
        self.due = [
            row.student
            for row in rows
            if row.status is not Status.MISSING and row.student not in left_out
            if not assignment.obstacle(row.student)
            if options.force or row.record is None or row.record.checker != checker_digest()
        ]

    def _stored_scores(self) -> dict[str, float]:
        """As they were last saved, whether or not they are still current."""
        with self.course.gradebook() as gradebook:
            return {
                student: round(sum(m.score for m in marks.cells.values()) - marks.stored_penalty, 6)
                for student, marks in read_marks(gradebook, self.name).items()
                if any(mark.auto is not None for mark in marks.cells.values())
            }

    def _left_out(self) -> set[str]:
        """The students whom nbgrader's settings keep from being graded."""
        course, students = self.course, self.course.submitters()
        left_out = set(course.directory.student_id_exclude.split(","))
        for student in students:
            if student != printable(student):
                self.report.warnings.append(f"Rename {student!a}: its name is not valid UTF-8.")
                left_out.add(student)
        create = self.options.create_students
        if create is None:
            create = Autograde(coursedir=course.directory, config=course.config).create_student
        if not create:
            with course.gradebook() as gradebook:
                enrolled = {student for (student,) in gradebook.db.query(Student.id)}
            if strangers := students - enrolled - self.assignment.roster_ids.keys():
                listed = ", ".join(sorted(strangers))
                self.report.warnings.append(f"Not in the gradebook, so not graded: {listed}.")
                left_out |= strangers
        return left_out

    def run(self, runner: Runner, pool: ThreadPoolExecutor, jobs: int) -> Iterator[None]:
        """Grade what is due, and yield once for each submission."""
        model = pool.submit(runner.run, self.assignment.common, self.assignment.source)
        batch: list[tuple[GradedSubmission, Path]] = []
        saved = time.monotonic()
        futures = (pool.submit(self._grade, runner, student) for student in self.due)
        with self.course.gradebook() as gradebook:
            ledger = GradebookWriter(gradebook, self.name)
            for future in _as_completed(futures, window=2 * jobs):
                batch.append(future.result())
                if len(batch) >= _BATCH_SIZE or time.monotonic() - saved > _BATCH_SECONDS:
                    self._save(ledger, batch)
                    batch, saved = [], time.monotonic()
                yield
            self._save(ledger, batch)
        self.report.graded = self.due
        self.report.warnings += [
            f"The model answer fails {test.grade_id}, so the test may be at fault: "
            + test.diagnosis.partition("\n")[0]
            for test in model.result().tests
            if not test.passed
        ]

    def _grade(self, runner: Runner, student: str) -> tuple[GradedSubmission, Path]:
        folder = self.course.submitted(student, self.name)
        digests = work_digest(folder), self.assignment.digest(student)
        old = GradingRecord.read(self.course.autograded(student, self.name))
        same_work = old is not None and old.is_of(folder)
        try:
            outcome = self.assignment.run(runner, student)
        except (UserError, OSError):
            raise
        except Exception as error:  # One notebook, however strange, must not stop the class.
            message = f"hostwait failed on this notebook: {error!r}."
            outcome = Outcome(Status.UNREADABLE, message, transient=True)
        record = GradingRecord.of(outcome, *digests)
        if old and same_work:
            if old.version == 1 and student in self.accepted:
                old = replace(old, accepted=record.message)  # Its words may have changed since.
            record = record.following(old)
        was_under_review = bool(old and old.status is Status.REVIEW)
        earlier_points = {test.grade_id: test.points for test in old.tests} if old else {}
        entry = GradedSubmission(student, outcome, not same_work, was_under_review, earlier_points)
        notebook = outcome.notebook
        if notebook and outcome.status is Status.REVIEW:
            accept = command("hostwait", "accept", self.name, student)
            note = f"This score is held for review. Change any marks, and then run `{accept}`."
            notebook = document.with_note(notebook, note)
        return entry, self.filing.prepare(student, record, notebook)

    def _save(self, ledger: GradebookWriter, batch: list[tuple[GradedSubmission, Path]]) -> None:
        # In this order: a record counts only if the gradebook agrees with it.
        ledger.save([entry for entry, _ in batch])
        for entry, prepared in batch:
            self.filing.publish(entry.student, prepared)

    def finish(self) -> None:
        """Bring lateness and feedback up to date, also for work that was not run again."""
        self.report.rows = self.filing.refresh(self.options.only, self.options.reveal)
        for row in self.report.rows:
            if self.before.get(row.student, row.score) != row.score:
                self.report.earlier[row.student] = self.before[row.student]


def _as_completed(
    futures: Iterable[Future[tuple[GradedSubmission, Path]]], window: int
) -> Iterator[Future[tuple[GradedSubmission, Path]]]:
    """Like concurrent.futures' own, but it holds only a few at once, so memory stays flat."""
    running = set()
    for future in futures:
        running.add(future)
        if len(running) >= window:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from finished
    while running:
        finished, running = wait(running, return_when=FIRST_COMPLETED)
        yield from finished
