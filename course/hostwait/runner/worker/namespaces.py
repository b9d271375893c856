"""Keeps separate globals for the learner's cells and the lesson's, and copies names between them.

So a learner may have a variable called `checks` or `sum`, while the tests still see the real one.
"""

import ast
import builtins
import marshal
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any, NamedTuple

from hostwait.runner.worker.tamper_monitor import DUMMY_ANSWER

_MISSING = object()
_PLAIN = (bool, int, float, complex, str, bytes, type(None), tuple, list, dict, set, frozenset)


class Statement(NamedTuple):
    node: ast.stmt
    code: CodeType


class Namespaces:
    def __init__(self, learner_globals: dict[str, Any], get_ipython: object) -> None:
        self.learner_globals = learner_globals
        self.lesson_globals: dict[str, Any] = {
            "__name__": "__main__",
            "__builtins__": builtins,
            "get_ipython": get_ipython,
        }
        self._reserved = {*vars(builtins), *self.lesson_globals}
        # The lesson's imports, functions and classes that cannot refer to a learner's object.
        self._helpers = dict(self.lesson_globals)
        self._data: dict[str, bytes] = {}

    @property
    def helpers(self) -> dict[str, Any]:
        return {**vars(builtins), **self._helpers}

    def share_learner_names(self, answers: Collection[str]) -> None:
        """Copy the learner's globals to the lesson, except for names that the lesson defines."""
        self._reserved.difference_update(answers)
        for name in self.lesson_globals.keys() - self._reserved:
            del self.lesson_globals[name]
            self._helpers.pop(name, None)
        for name, value in list(self.learner_globals.items()):
            if name not in self._reserved:
                self.lesson_globals[name] = value

    def execute(self, statement: Statement, kind: str) -> Any:
        """Run a statement of the lesson, and share the names that it binds with the learner."""
        before, is_helper = dict(self.lesson_globals), self._defines_helpers(statement)
        value = eval(statement.code, self.lesson_globals)
        for name, bound in list(self.lesson_globals.items()):
            if before.get(name, _MISSING) is bound or (kind == "dummy" and not is_helper):
                continue
            self._reserved.add(name)
            self._helpers.pop(name, None)
            if is_helper:
                self._helpers[name] = bound
            if kind == "lesson" or (kind == "visible" and name not in self.learner_globals):
                self.learner_globals[name] = bound
        return value

    def _defines_helpers(self, statement: Statement) -> bool:
        if isinstance(statement.node, ast.FunctionDef | ast.ClassDef):
            read = {*statement.code.co_names} - {statement.node.name}
            return all(name in self._helpers or name not in self.lesson_globals for name in read)
        return isinstance(statement.node, ast.Import | ast.ImportFrom)

    def save_data(self) -> None:
        """Save a copy of the lesson's plain data (numbers, lists and so on) before tests run."""
        self._data = {}
        for name in self._reserved & self.lesson_globals.keys():
            if type(self.lesson_globals[name]) in _PLAIN:
                with suppress(ValueError):
                    self._data[name] = marshal.dumps(self.lesson_globals[name])

    @contextmanager
    def dummy_answers(self, answers: Collection[str]) -> Iterator[None]:
        """Replace every global with a dummy, except the lesson's imports, helpers and data.

        A test then cannot reach a learner's object. It gets a copy of the data, so it changes none.
        """
        real = dict(self.lesson_globals)
        self.lesson_globals.update(dict.fromkeys([*real, *answers], DUMMY_ANSWER))
        kept = self._data.keys() - {*answers}
        self.lesson_globals.update({name: marshal.loads(self._data[name]) for name in kept})
        self.lesson_globals.update(self._helpers)
        try:
            yield
        finally:
            self.lesson_globals.clear()
            self.lesson_globals.update({**self._helpers, **real})
