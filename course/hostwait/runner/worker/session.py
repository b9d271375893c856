"""Runs the cells of one notebook, inside the process that holds a learner's code."""

import ast
import linecache
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult
from IPython.display import display

from hostwait.notebooks.outputs import plain
from hostwait.runner.diagnosis import diagnose
from hostwait.runner.worker.namespaces import Namespaces, Statement
from hostwait.runner.worker.shell import CAPTURE, CapturedStream, Shell
from hostwait.runner.worker.tamper_monitor import TamperMonitor

Step = dict[str, Any]


class Session:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.names = Namespaces(shell.user_ns, shell.get_ipython)
        self.witness = TamperMonitor()
        self._compiled: dict[str, list[Statement]] = {}  # Tests that may be run again.
        self._file = ""
        self._is_testing = False
        _seed()

    def run(self, step: Step) -> dict[str, Any]:
        """Run a cell, the visible or hidden part of a test cell, or a part of the proof."""
        sys.stdout, sys.stderr = CapturedStream("stdout", 1), CapturedStream("stderr", 2)
        kind = step["kind"]
        is_testing = kind not in ("learner", "lesson")
        if is_testing and not self._is_testing:
            self.names.keep_data()
        elif not is_testing:
            self._compiled.clear()
        self._is_testing = is_testing
        parts = {"learner": self._learners, "planted": self._planted, "drill": self._drill}
        reply = self._attempt(partial(parts.get(kind, self._lessons), step), kind)
        self.witness.unhook(in_a_test=is_testing)
        shown = CAPTURE.take()
        if kind in ("hidden", "planted", "drill"):
            shown = []
            linecache.cache.pop(self._file, None)
        if kind in ("planted", "drill"):
            reply["strangers"] = sorted(self.witness.strangers)
        return {"outputs": shown, **reply}

    def _attempt(self, action: Callable[[], dict[str, Any]], kind: str) -> dict[str, Any]:
        try:
            return {"failures": [], **action()}
        except BaseException as error:
            return {"failures": [self._failure(0, error, kind)]}

    def _failure(self, line: int, error: BaseException, kind: str) -> list[Any]:
        self.witness.restore_builtins()
        found = diagnose(error, self.names.learners, hidden=kind in ("hidden", "planted"))
        return [line, *map(plain, found)]

    def _learners(self, step: Step) -> dict[str, Any]:
        stumbles = self.shell.run_past_errors(step["source"])
        return {"failures": [self._failure(*each, "learner") for each in stumbles]}

    def _lessons(self, step: Step, only: Statement | None = None) -> dict[str, Any]:
        """Run the lesson's code directly, past the hooks that a learner can set on the shell."""
        kind, body, value = step["kind"], [only] if only else self._statements(step), None
        info = ExecutionInfo("", False, False, False, None)
        if not only:
            self.names.lend(step["answers"])
            self.shell.events.trigger("pre_run_cell", info)
        with self.shell.builtin_trap:
            for statement in body:
                value = self.names.execute(statement, kind)
            if only or (kind != "lesson" and type(value) in (int, float)):
                # nbgrader's way to give part of the points.
                return {"value": value if type(value) in (int, float) else None}
            if value is not None:
                display(value)
        self.shell.events.trigger("post_run_cell", ExecutionResult(info))
        return {}

    def _planted(self, step: Step) -> dict[str, Any]:
        """Run each statement of a test on the planted answer, by the real run's own path."""
        body, failures, value = self._statements(step), [], None
        with self.names.planted(step["answers"]), self.shell.blind(), self.witness.watching():
            for statement in body if step["runs"] else ():
                reply = self._attempt(partial(self._lessons, step, statement), "planted")
                failures += [[statement.node.lineno, *each[1:]] for each in reply["failures"]]
                value = reply.get("value")
        facts = self.witness.identify(step["tools"], self.names.tools)
        return {"failures": failures, "value": value, "facts": facts}

    def _drill(self, step: Step) -> dict[str, Any]:
        from hostwait.checks.drill import drill  # Only a lesson that imports torch asks for it.

        with self.witness.watching():
            outcomes = drill()
        return {"facts": {f"{number}": outcome for number, outcome in enumerate(outcomes)}}

    def _statements(self, step: Step) -> list[Statement]:
        source, kind = step["source"], step["kind"]
        if kind == "planted" and (body := self._compiled.get(step["cell"])):
            self._file = body[0].code.co_filename
        else:
            if kind != "hidden":
                self._file = self.shell.compile.cache(source, self.shell.execution_count)
                self.shell.execution_count += 1
                self.witness.lessons_cells.add(self._file)
            nodes = self._parse(source).body
            body = [
                self._compile(each) for each in nodes if each.lineno > step.get("after_line", 0)
            ]
            if kind in ("visible", "hidden"):
                earlier = self._compiled.get(step["cell"], []) if kind == "hidden" else []
                self._compiled[step["cell"]] = [*earlier, *body]
        linecache.cache[self._file] = (len(source), None, source.splitlines(True), self._file)
        return body

    def _parse(self, source: str) -> ast.Module:
        try:
            return ast.parse(source)
        except SyntaxError:
            return ast.parse(self.shell.transform_cell(source))

    def _compile(self, node: ast.stmt) -> Statement:
        if isinstance(node, ast.Expr):
            code = compile(ast.Expression(node.value), self._file, "eval", optimize=0)
        else:
            code = compile(ast.Module([node], []), self._file, "exec", optimize=0)
        return Statement(node, code)


def _seed() -> None:
    """Every notebook starts from the same state, so that no score depends on luck or order."""
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
