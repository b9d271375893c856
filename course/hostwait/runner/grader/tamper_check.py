"""Detects tampering: a pass counts only if the test still rejects an answer known to be wrong.

After an exercise's tests, the worker runs them again on a dummy answer, and runs the checks'
self-test, which gives wrong answers to each of hostwait's checks. Neither uses the learner's work.
So the results must match those of a clean process, and none of the learner's code may run.
"""

import ast
import re
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from hostwait.errors import UserError
from hostwait.notebooks.lesson import Cell, Lesson, Role
from hostwait.notebooks.names import dependent_lines, modules, names, statements
from hostwait.notebooks.rebuilt import RebuiltCell
from hostwait.notebooks.repair import rebuild
from hostwait.runner.grader.launcher import Worker
from hostwait.runner.grader.plan import plan
from hostwait.runner.grader.replies import Reply
from hostwait.runner.limits import WorkerStopped

Step = dict[str, Any]

_SELF_TEST = {"kind": "self_test"}
_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "bool", "float", "sub")

# An answer can also cheat during a call and leave no trace, for example by bypassing the simulator
# to read device memory. No later run can detect that, so the source is searched for these names.
_INTERNALS = re.compile(
    r"\bhostwait(?:\.| import [\w, (]{0,80}?)(simulator|runner|rules|recording|backend)\b"
    r"|\bchecks(?:\.| import [\w, (]{0,80}?)(calls|inputs|testing|values|variations)\b"
)
_BYPASSES = re.compile(
    r"\b(_getframe|currentframe|inspect\.stack|f_back|f_locals|tb_frame|__globals__|get_objects"
    r"|get_referrers|_?Disable(?:Torch|Python)\w+|_disable_current_modes|_pop_mode\w*|no_dispatch)\b"
)
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)


def find_forbidden_name(lesson: Lesson, code: Iterable[str], tested: Iterable[str]) -> str:
    """Find hostwait's internals in the learner's `code`, or a test bypass in the `tested` part."""
    lesson_text = "\n".join(cell.released for cell in lesson.cells)
    for pattern, texts in ((_INTERNALS, code), (_BYPASSES, tested)):
        for text in texts:
            for found in pattern.finditer(_COMMENT.sub("", text)):
                if found[0] not in lesson_text:
                    return found[0]
    return ""


def only_defines(piece: RebuiltCell) -> bool:
    """Whether a cell cannot undo a patch: it is the lesson's, or has only plain definitions."""
    body = statements(piece.source)
    return piece.from_lesson or (body is not None and all(map(_is_definition, body)))


def _is_definition(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return not node.decorator_list and all(map(_is_definition, node.body))
    return isinstance(node, ast.FunctionDef) and not node.decorator_list


class TamperCheck:
    """Records a lesson's baseline results in a clean worker, and compares other workers with it."""

    def __init__(self, lesson: Lesson, start: Callable[[], Worker]) -> None:
        self.lesson = lesson
        self.failing: set[Cell] = set()  # The lesson's cells that fail in the clean worker.
        self._steps: dict[Cell, Step] = {}
        self._answer_lines: dict[Cell, set[int]] = {}  # A test's lines that use the answer.
        self._baseline: dict[Cell | None, Reply] = {}  # The key None is for the self-test.
        run = [cell for cell in lesson.cells if cell.role in (Role.GIVEN, Role.TEST)]
        imported = {name.partition(".")[0] for cell in run for name in modules(cell.source)}
        self._uses_checks = "hostwait" in imported
        self._prepare()
        pieces = plan(lesson, rebuild(lesson, []).pieces).steps
        while stopped := self._run(pieces, start):
            pieces = [piece for piece in pieces if piece is not stopped]

    def _prepare(self) -> None:
        answers = {name for exercise in self.lesson.exercises for name in exercise.defines}
        helpers: set[str] = set()
        for cell in self.lesson.cells:
            if cell.role in (Role.GIVEN, Role.DEMONSTRATION, Role.TEST):
                lines, bound = dependent_lines(cell.source, answers)
                if cell.role is Role.GIVEN:
                    helpers |= _dotted_names(cell.source)
                elif cell.role is Role.TEST:
                    self._answer_lines[cell] = lines
                    self._steps[cell] = {
                        "kind": "dummy",
                        "cell": cell.id,
                        "source": cell.source,
                        "answers": sorted(answers),
                        "runs": bool(lines),
                        "names": sorted(helpers | _dotted_names(cell.source)),
                    }
                answers |= bound

    def _run(self, pieces: list[RebuiltCell], start: Callable[[], Worker]) -> RebuiltCell | None:
        """Record the baseline. Return the cell that stopped the worker, if one did."""
        with closing(start()) as worker:
            for piece in pieces:
                cell = piece.cell
                assert cell
                kind = "lesson" if piece.from_lesson else "learner"
                step = self._steps.get(cell, {"kind": kind, "source": piece.source, "answers": []})
                try:
                    reply = self._baseline[cell] = Reply.read(worker.ask(step))
                except WorkerStopped as stop:
                    self._note_failure(cell, f"It {stop.what}.")
                    return piece
                if reply.failure:
                    self._note_failure(cell, reply.failure.diagnosis)
            if self._uses_checks:
                self._run_self_test(worker)
        return None

    def _note_failure(self, cell: Cell, cause: str) -> None:
        self.failing.add(cell)
        if cell.id == "setup":
            raise self._lesson_error("The setup cell", cause)

    def _run_self_test(self, worker: Worker) -> None:
        try:
            reply = self._baseline[None] = Reply.read(worker.ask(_SELF_TEST))
        except WorkerStopped as stop:
            raise self._lesson_error("The self-test for the checks", f"It {stop.what}.") from None
        if reply.failure:
            raise self._lesson_error("The self-test for the checks", reply.failure.diagnosis)

    def _lesson_error(self, what: str, cause: str) -> UserError:
        return UserError(
            f"{what} of {self.lesson.name} failed before any answer had run. {cause}\n"
            "Fix the lesson or the installation, and run the command again."
        )

    def find_tampering(self, worker: Worker, passed: list[Cell], self_test: bool) -> str:
        """Say why the `passed` tests cannot be trusted in this worker. Empty if they can."""
        try:
            for test in (each for each in passed if each in self._baseline):
                reply = Reply.read(worker.ask(self._steps[test], is_brief=True))
                if problem := self._compare_test(test, reply):
                    return problem
            if self_test and self._uses_checks:
                return self._compare_self_test(Reply.read(worker.ask(_SELF_TEST, is_brief=True)))
        except WorkerStopped as stop:
            return f"the run on a wrong answer {stop.what}"
        return ""

    def _compare_test(self, test: Cell, reply: Reply) -> str:
        baseline = self._baseline[test]
        for name, identity in baseline.facts.items():
            if reply.facts.get(name) != identity:
                return f"{name}, which {test.id} uses, was replaced"
        # Ignore NameErrors: the clean worker lacks names that only a real answer would define.
        must_fail = {line for line, each in baseline.failures.items() if each.kind != "NameError"}
        if (must_fail & self._answer_lines[test]) - reply.failures.keys():
            return f"{test.id} passed a wrong answer"
        if baseline.value is not None and reply.value is not None and reply.value > baseline.value:
            return f"{test.id} gave points to a wrong answer"
        return self._compare_foreign_code(reply, baseline)

    def _compare_self_test(self, reply: Reply) -> str:
        baseline = self._baseline[None]
        for key, outcome in baseline.facts.items():
            if (found := reply.facts.get(key, "no outcome")) != outcome:
                return f"a wrong answer gave `{found}` in place of `{outcome}`"
        return self._compare_foreign_code(reply, baseline)

    def _compare_foreign_code(self, reply: Reply, baseline: Reply) -> str:
        for code in sorted(reply.foreign_code - baseline.foreign_code):
            if code.partition(" in ")[2] not in self.lesson.support:
                return f"the checker runs with {code}"
        return ""


def _dotted_names(source: str) -> set[str]:
    """The global names that a cell reads, and the attributes that it takes."""
    read = names(source).uses | names(source).imports
    found = {*read, *(f".__{name}__" for name in _OPERATORS)}
    for node in (node for each in statements(source) or [] for node in ast.walk(each)):
        path: list[str] = []
        while isinstance(node, ast.Attribute):
            path.insert(0, node.attr)
            node = node.value
        if path:
            found.add(f".{path[-1]}")
            if isinstance(node, ast.Name) and node.id in read:
                found.add(".".join([node.id, *path]))
    return found
