"""The learner's cells and the lesson's have separate namespaces, which are kept in step.

So a learner may call a variable `checks` or `sum`, and use it, while the tests see the real one.
"""

import ast
import builtins
import marshal
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any, NamedTuple

from hostwait.runner.worker.tamper_monitor import PLANTED

_MISSING = object()
_PLAIN = (bool, int, float, complex, str, bytes, type(None), tuple, list, dict, set, frozenset)


class Statement(NamedTuple):
    node: ast.stmt
    code: CodeType


class Namespaces:
    def __init__(self, learners: dict[str, Any], get_ipython: object) -> None:
        self.learners = learners
        self.lessons: dict[str, Any] = {
            "__name__": "__main__",
            "__builtins__": builtins,
            "get_ipython": get_ipython,
        }
        self._reserved = {*vars(builtins), *self.lessons}
        # What the lesson imported or defined, in a way that can hold nothing of the learner's.
        self._tools = dict(self.lessons)
        self._data: dict[str, bytes] = {}

    @property
    def tools(self) -> dict[str, Any]:
        return {**vars(builtins), **self._tools}

    def lend(self, answers: Collection[str]) -> None:
        """Let the lesson see the learner's names, except where it has its own."""
        self._reserved.difference_update(answers)
        for name in self.lessons.keys() - self._reserved:
            del self.lessons[name]
            self._tools.pop(name, None)
        for name, value in list(self.learners.items()):
            if name not in self._reserved:
                self.lessons[name] = value

    def execute(self, statement: Statement, kind: str) -> Any:
        """Run the lesson's code, and let the learner see what it bound, as in a notebook."""
        before, makes_tools = dict(self.lessons), self._makes_tools(statement)
        value = eval(statement.code, self.lessons)
        for name, bound in list(self.lessons.items()):
            if before.get(name, _MISSING) is bound or (kind == "planted" and not makes_tools):
                continue
            self._reserved.add(name)
            self._tools.pop(name, None)
            if makes_tools:
                self._tools[name] = bound
            if kind == "lesson" or (kind == "visible" and name not in self.learners):
                self.learners[name] = bound
        return value

    def _makes_tools(self, statement: Statement) -> bool:
        if isinstance(statement.node, ast.FunctionDef | ast.ClassDef):
            read = {*statement.code.co_names} - {statement.node.name}
            return all(name in self._tools or name not in self.lessons for name in read)
        return isinstance(statement.node, ast.Import | ast.ImportFrom)

    def keep_data(self) -> None:
        """Copy the lesson's plain data as the tests are about to find it."""
        self._data = {}
        for name in self._reserved & self.lessons.keys():
            if type(self.lessons[name]) in _PLAIN:
                with suppress(ValueError):
                    self._data[name] = marshal.dumps(self.lessons[name])

    @contextmanager
    def planted(self, answers: Collection[str]) -> Iterator[None]:
        """Leave the lesson its tools and a copy of its data, and plant over all the rest.

        So nothing of the learner's is within a test's reach, nor anything that it could spoil.
        """
        real = dict(self.lessons)
        self.lessons.update(dict.fromkeys([*real, *answers], PLANTED))
        kept = self._data.keys() - {*answers}
        self.lessons.update({name: marshal.loads(self._data[name]) for name in kept})
        self.lessons.update(self._tools)
        try:
            yield
        finally:
            self.lessons.clear()
            self.lessons.update({**self._tools, **real})
