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

from hostwait.notebooks.outputs import safe_text
from hostwait.runner.diagnosis import diagnose
from hostwait.runner.worker.namespaces import Namespaces, Statement
from hostwait.runner.worker.shell import CAPTURE, CapturedStream, Shell
from hostwait.runner.worker.tamper_monitor import TamperMonitor

Step = dict[str, Any]


class Session:
    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.names = Namespaces(shell.user_ns, shell.get_ipython)
        self.monitor = TamperMonitor()
        self._compiled: dict[str, list[Statement]] = {}  # Tests that may be run again.
        self._file = ""
        self._is_testing = False
        _seed()

    def run(self, step: Step) -> dict[str, Any]:
        """Run one step: a cell, the visible or hidden part of a test, or a tamper check."""
        sys.stdout, sys.stderr = CapturedStream("stdout", 1), CapturedStream("stderr", 2)
        kind = step["kind"]
        is_testing = kind not in ("learner", "lesson")
        if is_testing and not self._is_testing:
            self.names.save_data()
        elif not is_testing:
            self._compiled.clear()
        self._is_testing = is_testing
        run = {"learner": self._run_learner, "dummy": self._run_dummy, "self_test": self._self_test}
        reply = self._catch(partial(run.get(kind, self._run_lesson), step), kind)
        self.monitor.remove_hooks(in_a_test=is_testing)
        shown = CAPTURE.take()
        if kind in ("hidden", "dummy", "self_test"):
            shown = []
            linecache.cache.pop(self._file, None)
        if kind in ("dummy", "self_test"):
            reply["foreign_code"] = sorted(self.monitor.foreign_code)
        return {"outputs": shown, **reply}

    def _catch(self, action: Callable[[], dict[str, Any]], kind: str) -> dict[str, Any]:
        try:
            return {"failures": [], **action()}
        except BaseException as error:
            return {"failures": [self._failure(0, error, kind)]}

    def _failure(self, line: int, error: BaseException, kind: str) -> list[Any]:
        self.monitor.restore_builtins()
        found = diagnose(error, self.names.learner_globals, hidden=kind in ("hidden", "dummy"))
        return [line, *map(safe_text, found)]

    def _run_learner(self, step: Step) -> dict[str, Any]:
        errors = self.shell.run_past_errors(step["source"])
        return {"failures": [self._failure(*each, "learner") for each in errors]}

    def _run_lesson(self, step: Step, only: Statement | None = None) -> dict[str, Any]:
        """Run the lesson's code with eval, to bypass hooks that a learner set on the shell."""
        kind, body, value = step["kind"], [only] if only else self._statements(step), None
        info = ExecutionInfo("", False, False, False, None)
        if not only:
            self.names.share_learner_names(step["answers"])
            self.shell.events.trigger("pre_run_cell", info)
        with self.shell.builtin_trap:
            for statement in body:
                value = self.names.execute(statement, kind)
            if only or (kind != "lesson" and type(value) in (int, float)):
                # As in nbgrader, a test that ends in a number gives partial credit.
                return {"value": value if type(value) in (int, float) else None}
            if value is not None:
                display(value)
        self.shell.events.trigger("post_run_cell", ExecutionResult(info))
        return {}

    def _run_dummy(self, step: Step) -> dict[str, Any]:
        """Run each statement of a test on the dummy answer, through the same code as a real run."""
        body, failures, value = self._statements(step), [], None
        with (
            self.names.dummy_answers(step["answers"]),
            self.shell.no_display(),
            self.monitor.watching(),
        ):
            for statement in body if step["runs"] else ():
                reply = self._catch(partial(self._run_lesson, step, statement), "dummy")
                failures += [[statement.node.lineno, *each[1:]] for each in reply["failures"]]
                value = reply.get("value")
        facts = self.monitor.identify(step["names"], self.names.helpers)
        return {"failures": failures, "value": value, "facts": facts}

    def _self_test(self, step: Step) -> dict[str, Any]:
        from hostwait.runner.worker.self_test import run_self_test  # It imports torch.

        with self.monitor.watching():
            outcomes = run_self_test()
        return {"facts": {f"{number}": outcome for number, outcome in enumerate(outcomes)}}

    def _statements(self, step: Step) -> list[Statement]:
        source, kind = step["source"], step["kind"]
        if kind == "dummy" and (body := self._compiled.get(step["cell"])):
            self._file = body[0].code.co_filename
        else:
            if kind != "hidden":
                self._file = self.shell.compile.cache(source, self.shell.execution_count)
                self.shell.execution_count += 1
                self.monitor.lesson_cells.add(self._file)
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
    """Seed the random generators, so that no score depends on luck or on the grading order."""
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
