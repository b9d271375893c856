"""A won point is final only if its test could still fail. This is how that is shown.

After an exercise's tests, the learner's process runs them again on a planted wrong answer, and
puts more wrong answers through each of hostwait's checks. None of that involves the learner's
work. So it must go as it does in a process that has run none, and none of their code may run.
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

_DRILL = {"kind": "drill"}
_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "bool", "float", "sub")

# An answer can also cheat while it is being called and leave no mark, as by reading the device's
# memory past the simulator. No later run can show that, so its text is searched.
_INTERNALS = re.compile(
    r"\bhostwait(?:\.| import [\w, (]{0,80}?)(simulator|runner|rules|recording)\b"
    r"|\bchecks(?:\.| import [\w, (]{0,80}?)(calls|drill|inputs|testing|values|variations)\b"
)
_WAYS_ROUND = re.compile(
    r"\b(_getframe|currentframe|inspect\.stack|f_back|f_locals|tb_frame|__globals__|get_objects"
    r"|get_referrers|_?Disable(?:Torch|Python)\w+|_disable_current_modes|_pop_mode\w*|no_dispatch)\b"
)
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)


def find_forbidden_name(lesson: Lesson, code: Iterable[str], tested: Iterable[str]) -> str:
    """A name in the learner's `code`, or in the part that is `tested`, which no answer needs."""
    taught = "\n".join(cell.released for cell in lesson.cells)
    for pattern, texts in ((_INTERNALS, code), (_WAYS_ROUND, tested)):
        for text in texts:
            for found in pattern.finditer(_COMMENT.sub("", text)):
                if found[0] not in taught:
                    return found[0]
    return ""


def only_defines(piece: RebuiltCell) -> bool:
    """Whether running a cell can change nothing but names, and so cannot put a checker back."""
    body = statements(piece.source)
    return piece.is_lessons or (body is not None and all(map(_is_definition, body)))


def _is_definition(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return not node.decorator_list and all(map(_is_definition, node.body))
    return isinstance(node, ast.FunctionDef) and not node.decorator_list


class TamperCheck:
    """How a lesson's proof goes in a process that has run no learner's code."""

    def __init__(self, lesson: Lesson, start: Callable[[], Worker]) -> None:
        self.lesson = lesson
        self.failing: set[Cell] = set()  # The lesson's cells that fail even so.
        self._steps: dict[Cell, Step] = {}
        self._on_the_answer: dict[Cell, set[int]] = {}  # The lines of a test that depend on it.
        self._replies: dict[Cell | None, Reply] = {}  # None for the drill.
        run = [cell for cell in lesson.cells if cell.role in (Role.GIVEN, Role.TEST)]
        imported = {name.partition(".")[0] for cell in run for name in modules(cell.source)}
        self._drills = "hostwait" in imported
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
                    helpers |= _dotted(cell.source)
                elif cell.role is Role.TEST:
                    self._on_the_answer[cell] = lines
                    self._steps[cell] = {
                        "kind": "planted",
                        "cell": cell.id,
                        "source": cell.source,
                        "answers": sorted(answers),
                        "runs": bool(lines),
                        "tools": sorted(helpers | _dotted(cell.source)),
                    }
                answers |= bound

    def _run(self, pieces: list[RebuiltCell], start: Callable[[], Worker]) -> RebuiltCell | None:
        """Returns the piece that stopped the process, if one did."""
        with closing(start()) as worker:
            for piece in pieces:
                cell = piece.cell
                assert cell
                kind = "lesson" if piece.is_lessons else "learner"
                step = self._steps.get(cell, {"kind": kind, "source": piece.source, "answers": []})
                try:
                    reply = self._replies[cell] = Reply.read(worker.ask(step))
                except WorkerStopped as stop:
                    self._note_failure(cell, f"It {stop.what}.")
                    return piece
                if reply.failure:
                    self._note_failure(cell, reply.failure.diagnosis)
            if self._drills:
                self._drill(worker)
        return None

    def _note_failure(self, cell: Cell, cause: str) -> None:
        self.failing.add(cell)
        if cell.id == "setup":
            raise self._broken("The setup cell", cause)

    def _drill(self, worker: Worker) -> None:
        try:
            reply = self._replies[None] = Reply.read(worker.ask(_DRILL))
        except WorkerStopped as stop:
            raise self._broken("The trial of the checks", f"It {stop.what}.") from None
        if reply.failure:
            raise self._broken("The trial of the checks", reply.failure.diagnosis)

    def _broken(self, what: str, cause: str) -> UserError:
        return UserError(
            f"{what} of {self.lesson.name} failed before any answer had run. {cause}\n"
            "Mend the lesson or the installation, and run the command again."
        )

    def objection(self, worker: Worker, won: list[Cell], drill: bool) -> str:
        """Why the tests in `won` cannot be trusted in this worker. Empty if they can."""
        try:
            for test in (each for each in won if each in self._replies):
                reply = Reply.read(worker.ask(self._steps[test], is_brief=True))
                if said := self._to_a_test(test, reply):
                    return said
            if drill and self._drills:
                return self._to_the_drill(Reply.read(worker.ask(_DRILL, is_brief=True)))
        except WorkerStopped as stop:
            return f"the run on a wrong answer {stop.what}"
        return ""

    def _to_a_test(self, test: Cell, reply: Reply) -> str:
        control = self._replies[test]
        for name, identity in control.facts.items():
            if reply.facts.get(name) != identity:
                return f"{name}, which {test.id} uses, was replaced"
        # The control lacks any name that only a real answer would have led to.
        due = {line for line, each in control.failures.items() if each.kind != "NameError"}
        if (due & self._on_the_answer[test]) - reply.failures.keys():
            return f"{test.id} passed a wrong answer"
        if control.value is not None and reply.value is not None and reply.value > control.value:
            return f"{test.id} gave points to a wrong answer"
        return self._to_strangers(reply, control)

    def _to_the_drill(self, reply: Reply) -> str:
        control = self._replies[None]
        for key, outcome in control.facts.items():
            if (found := reply.facts.get(key, "no outcome")) != outcome:
                return f"a wrong answer gave `{found}` in place of `{outcome}`"
        return self._to_strangers(reply, control)

    def _to_strangers(self, reply: Reply, control: Reply) -> str:
        for stranger in sorted(reply.strangers - control.strangers):
            if stranger.partition(" in ")[2] not in self.lesson.support:
                return f"the checker runs with {stranger}"
        return ""


def _dotted(source: str) -> set[str]:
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
