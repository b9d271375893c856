"""Runs the cells of one rebuilt notebook, and restarts the worker after a timeout or a crash."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from hostwait.notebooks import outputs
from hostwait.notebooks.lesson import Cell, Exercise, Role
from hostwait.notebooks.outputs import Output
from hostwait.notebooks.rebuilt import RebuiltCell
from hostwait.notebooks.review_reasons import ReviewReason
from hostwait.runner.diagnosis import FULL_DISK, Failure
from hostwait.runner.grader import lost_points
from hostwait.runner.grader.launcher import Worker
from hostwait.runner.grader.plan import plan
from hostwait.runner.grader.replies import Reply
from hostwait.runner.grader.tamper_check import TamperCheck, only_defines
from hostwait.runner.limits import Limits, WorkerStopped, out_of_memory, shortage
from hostwait.runner.outcome import Status, Verdict

# The total time for the cells that a learner added, as a multiple of the limit for one cell.
_ADDED_CELLS_TIME_FACTOR = 4


class Execution:
    """One run of a notebook. `run` fills `verdicts` for every test, and `problems` for a person."""

    def __init__(
        self,
        tamper_check: TamperCheck,
        pieces: list[RebuiltCell],
        limits: Limits,
        start: Callable[[], Worker],
    ) -> None:
        self.tamper_check, self.lesson = tamper_check, tamper_check.lesson
        self.limits, self.start = limits, start
        self.plan = plan(self.lesson, pieces)
        self.verdicts: dict[Cell, Verdict] = {}
        self.outputs: dict[RebuiltCell, list[Output]] = {}
        self.problems: list[tuple[Status, str]] = []
        self.repairs: list[str] = []
        self.review_reasons: list[ReviewReason] = []
        self.shortage = ""  # Set if the grader's machine was low on disk or memory at a failure.
        self._found_tampering = False
        # Exercises that earned points since the last self-test of the checks. Several share one
        # self-test. After a problem each gets its own, to find out which one is the cause.
        self._unverified: list[Exercise] = []
        self._self_test_each = False
        self._left_out: set[RebuiltCell] = set()
        self._added_seconds: dict[RebuiltCell, float] = {}
        self._output_budget = outputs.MAX_NOTEBOOK_CHARACTERS

    def run(self) -> None:
        while not self._attempt():
            pass

    def _note(self, status: Status, message: str) -> None:
        if (status, message) not in self.problems:
            self.problems.append((status, message))

    def _exercise(self, piece: RebuiltCell) -> Exercise | None:
        return self.lesson.exercise_of.get(piece.cell) if piece.cell else None

    def _is_graded(self, exercise: Exercise) -> bool:
        return all(test in self.verdicts for test in exercise.tests)

    def _ungraded(self) -> list[Exercise]:
        return [each for each in self.lesson.exercises if not self._is_graded(each)]

    def _needs(self, exercise: Exercise) -> set[RebuiltCell]:
        needs = self.plan.needs.items()
        return set().union(*(its for test, its in needs if test.cell in exercise.tests))

    def _remaining(self) -> list[RebuiltCell]:
        """The steps for a new worker, without finished exercises and cells that stopped one."""
        needed = set().union(*map(self._needs, self._ungraded()))
        steps = []
        for piece in self.plan.steps:
            exercise = self._exercise(piece)
            if exercise and self._is_graded(exercise):
                is_answer = piece.cell is exercise.answer
                if not is_answer or piece not in needed:
                    continue
            if piece not in self._left_out:
                steps.append(piece)
        return steps

    def _attempt(self) -> bool:
        """Run the remaining steps in a new worker. Return False if another attempt is needed."""
        tested: set[Exercise] = set()
        passed: list[Cell] = []
        steps = self._remaining()
        with closing(self.start()) as worker:
            for at, piece in enumerate(steps, 1):
                # An earlier exercise may have left a thread, a patch or a lot of memory behind.
                ran_others = any(map(self._is_graded, tested))
                try:
                    if not (piece.cell and piece.cell.role is Role.TEST):
                        self._cell(worker, piece)
                        continue
                    tested.add(exercise := self.lesson.exercise_of[piece.cell])
                    self._test(worker, piece, piece.cell)
                except WorkerStopped as stop:
                    self._note_shortage(worker, stop)
                    self._discard_unverified()
                    if stop.status is Status.CRASHED and ran_others:
                        return False
                    self._record_stop(piece, stop)
                    return not self._ungraded()
                if self.verdicts[piece.cell].earned:
                    passed.append(piece.cell)
                if at < len(steps) and steps[at].cell in exercise.tests:
                    continue
                if not self._verify(worker, exercise, passed, steps[at:], ran_others):
                    return not self._ungraded()
                passed = []
        return True

    def _verify(
        self,
        worker: Worker,
        exercise: Exercise,
        passed: list[Cell],
        rest: list[RebuiltCell],
        retry: bool,
    ) -> bool:
        """Run the tamper check before a later cell can undo a patch. Return whether it passed."""
        self._unverified += [exercise] if passed else []
        if not self._unverified:
            return True
        tests = [at for at, piece in enumerate(rest) if piece in self.plan.needs]
        can_wait = tests and not self._self_test_each and all(map(only_defines, rest[: tests[0]]))
        tampering = self.tamper_check.find_tampering(worker, passed, self_test=not can_wait)
        if not tampering:
            self._unverified = self._unverified if can_wait else []
            return True
        if not self._found_tampering:
            self._found_tampering = True
            self._note(Status.REVIEW, f"The tests may no longer be able to fail: {tampering}.")
        self._discard_unverified()
        if not retry:
            message = "The notebook changes what this test relies on, so a person must judge it."
            self._fail(exercise, Failure("Tampering", "tampering", "changed the checker", message))
        return False

    def _discard_unverified(self) -> None:
        """Discard the verdicts that this worker has not verified, so that their tests run again."""
        for test in (test for exercise in self._unverified for test in exercise.tests):
            self.verdicts.pop(test, None)
        self._unverified, self._self_test_each = [], True

    def _fail(self, exercise: Exercise, failure: Failure) -> None:
        for step in self.plan.needs:
            if step.cell in exercise.tests:
                self.outputs[step] = []
                self._record_verdict(step, failure)

    def _record_stop(self, piece: RebuiltCell, stop: WorkerStopped) -> None:
        self._left_out.add(piece)
        exercise = self._exercise(piece)
        if exercise is None:
            message = f"{lost_points.title(piece)} {stop.what}, and was left out."
            self.outputs[piece] = [outputs.error(stop.status.title(), message)]
            self._note_review_reason(piece, f"{lost_points.title(piece)} did not finish.")
            if piece.cell is None:
                self._added_seconds[piece] = self.limits.seconds
        else:
            message = f"{exercise.name} {stop.what}."
            mistake = "ran out of time" if stop.status is Status.TIMEOUT else "crashed"
            self._fail(exercise, Failure(stop.status.title(), stop.status, mistake, message))
            if piece.cell is exercise.answer:
                self._note_review_reason(piece, f"{lost_points.title(piece)} did not finish.")
        self._note(stop.status, message)

    def _note_review_reason(
        self, piece: RebuiltCell, cause: str, exclude_own: bool = False
    ) -> None:
        """Record a review reason for the remaining exercises that this cell can affect."""
        affected, own = self._ungraded(), self._exercise(piece)
        if own:
            affected = [each for each in affected if piece in self._needs(each) or each is own]
        excluded = own if exclude_own else None
        self.review_reasons.append(
            ReviewReason(cause, frozenset(e.name for e in affected if e is not excluded))
        )

    def _note_shortage(self, worker: Worker, stop: WorkerStopped | None = None) -> None:
        found = shortage(worker.folder, worker.has_low_rlimit, stop)
        self.shortage = self.shortage or found

    def _ask(self, worker: Worker, **step: Any) -> Reply:
        reply = Reply.read(worker.ask(step), self._output_budget)
        self._output_budget -= outputs.size(reply.shown)
        if any(failure.reason == "memory" for failure in reply.failures.values()):
            raise out_of_memory(self.limits)
        if any(failure.missing_resource == FULL_DISK for failure in reply.failures.values()):
            self.shortage = FULL_DISK
        elif reply.failure:
            self._note_shortage(worker)
        return reply

    def _cell(self, worker: Worker, piece: RebuiltCell) -> None:
        if piece.cell is None and self._is_over_budget(piece):
            return
        kind = "lesson" if piece.from_lesson else "learner"
        reply = self._ask(worker, kind=kind, source=piece.source, answers=[])
        errors = [outputs.error(each.kind, each.diagnosis) for each in reply.failures.values()]
        self.outputs[piece] = reply.shown + errors[:3]
        if piece.cell is None and worker.watcher:
            self._added_seconds[piece] = worker.watcher.spent
        if not reply.failure:
            return
        cell = piece.cell if piece.from_lesson else None
        if cell and cell.role is Role.GIVEN and cell.id.startswith(("setup", "given_")):
            self._note(
                Status.REVIEW, f"The lesson's cell {cell.id} failed: {reply.failure.summary}"
            )
        if cell in self.tamper_check.failing and not reply.failure.missing_resource:
            return  # The cell also fails without a learner's code, so this is expected.
        for line, failure, is_own in lost_points.unrelated_failures(
            self.lesson, piece, reply.failures
        ):
            where = f"{lost_points.title(piece)} failed{f' on line {line}' if line else ''}"
            self._note_review_reason(piece, f"{where}: {failure.summary}", exclude_own=is_own)
            repair = f"{where}. The lines after it were run all the same."
            if lost_points.defines_more(piece, line) and not is_own and repair not in self.repairs:
                self.repairs.append(repair)

    def _is_over_budget(self, piece: RebuiltCell) -> bool:
        budget = _ADDED_CELLS_TIME_FACTOR * self.limits.seconds
        if piece in self._added_seconds or sum(self._added_seconds.values()) < budget:
            return False
        message = "The added cells took too long or stopped too often. The rest were left out."
        self._note(Status.TIMEOUT, message)
        self._note_review_reason(piece, "Some added cells were not run.")
        return True

    def _test(self, worker: Worker, piece: RebuiltCell, cell: Cell) -> None:
        # The hidden part is sent only when its turn comes, and what it prints is never sent back.
        exercise = self.lesson.exercise_of[cell]
        step = {"cell": cell.id, "answers": sorted(exercise.defines)}
        visible = "\n".join(cell.source.split("\n")[: cell.visible_lines])
        reply = self._ask(worker, kind="visible", source=visible, **step)
        # nbgrader takes any output on stderr, even a warning, for a failure.
        self.outputs[piece] = shown = [
            {**output, "name": "stdout"} if "name" in output else output for output in reply.shown
        ]
        if cell.visible_lines is not None and not reply.failure:
            after = cell.visible_lines
            reply = self._ask(worker, kind="hidden", source=cell.source, after_line=after, **step)
            if not reply.failure:
                shown.append(outputs.stream("Passed: the hidden tests.\n"))
        if reply.failure and reply.failure.missing_resource:
            self.review_reasons.append(
                ReviewReason(reply.failure.missing_resource, frozenset([exercise.name]))
            )
        self._record_verdict(piece, reply.failure, reply.value)

    def _record_verdict(
        self, piece: RebuiltCell, failure: Failure | None, value: float | None = None
    ) -> None:
        cell = piece.cell
        assert cell is not None
        earned, why = cell.points, ("", "", "", "")
        if failure:
            earned = 0.0
            why = (str(failure.reason), failure.mistake, failure.diagnosis, failure.revealed)
            self.outputs[piece].append(outputs.error(failure.kind, failure.diagnosis))
        elif value is not None and 0 <= value < cell.points:
            earned = float(value)
            why = ("partial", "earned part of the points", f"The test gave {earned:g} points.", "")
            result = {"data": {"text/plain": repr(earned)}, "metadata": {}, "execution_count": None}
            self.outputs[piece].append({"output_type": "execute_result", **result})
        exercise = self.lesson.exercise_of[cell].name
        self.verdicts[cell] = Verdict(exercise, cell.id, cell.points, earned, *why)
