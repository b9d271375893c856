"""Collects evidence, inside the worker, of whether a learner's code changed the tests or checks.

It only reports. grader/tamper_check.py compares the report with one from a clean process.
"""

import builtins
import gc
import inspect
import os
import random
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from sys import getprofile, gettrace, setprofile, settrace
from types import FrameType, FunctionType
from typing import Any, Self

# The methods of these classes are checked too. Tests call them on objects that they create.
_CLASSES = (("torch", "Tensor"), ("hostwait.checks", "Call"), ("unittest", "TestCase"))
_BUILTINS = vars(builtins)


class DummyAnswer(float):
    """A wrong answer to any exercise: an unlikely number. Calls and attributes return it again."""

    def __call__(self, /, *args: object, **kwargs: object) -> Self:
        return self

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self


DUMMY_ANSWER = DummyAnswer(-7331.25)


class TamperMonitor:
    def __init__(self) -> None:
        self.folder = os.getcwd() + os.sep
        self.lesson_cells: set[str] = set()  # The file names of the lesson's compiled cells.
        self.foreign_code: set[str] = set()  # Code that ran, but is not from a library or lesson.
        self._builtins = {
            name: value
            for name, value in _BUILTINS.items()
            if name[0] != "_" and name not in ("input", "print", "display", "exit", "quit")
        }

    def restore_builtins(self) -> None:
        """Undo and record changes to builtins. It calls none, since any may have been replaced."""
        for name, value in self._builtins.items():
            if _BUILTINS.get(name) is not value:
                _BUILTINS[name] = value
                self.foreign_code.add(f"another builtins.{name}")

    def remove_hooks(self, in_a_test: bool) -> None:
        """Remove tracing hooks, which can skip lines and change variables. Report any in a test."""
        self.restore_builtins()
        if in_a_test and (gettrace() or getprofile()):
            self.foreign_code.add("a hook set with sys.settrace or sys.setprofile")
        if in_a_test and (monitoring := getattr(sys, "monitoring", None)):
            tools = filter(None, map(monitoring.get_tool, range(6)))
            self.foreign_code.update(f"the monitoring tool {tool}" for tool in tools)
        settrace(None)
        setprofile(None)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record any learner's code that runs in the block. None should: it uses no answer."""
        ran: dict[tuple[str, Any], str] = {}

        def entered(frame: FrameType, event: str, argument: object) -> None:
            code = frame.f_code
            ran[code.co_filename, frame.f_globals.get("__name__")] = code.co_qualname

        with ExitStack() as undo:
            _save_random_states(undo)
            if gc.isenabled():  # A collection would run the learner's finalizers.
                gc.disable()
                undo.callback(gc.enable)
            undo.callback(settrace, None)
            undo.callback(threading.settrace, None)
            threading.settrace(entered)  # Simulated ranks are threads.
            settrace(entered)
            yield
        for (file, module), name in ran.items():
            if place := self._origin(file, module):
                self.foreign_code.add(f"{name} in {place}")

    def _origin(self, file: str, module: object) -> str:
        """Return where the code is from, or "" if it is from a library or a cell of the lesson."""
        if file.startswith(self.folder):
            return file.removeprefix(self.folder).replace(os.sep, "/")
        if file in self.lesson_cells or file.startswith(("<frozen ", "<eval_with_key>")):
            return ""
        # Libraries also compile code from strings, such as the methods of a dataclass.
        if module in (None, "__main__") and not os.path.isabs(file):
            return "the notebook"
        return "the notebook" if file.startswith("<ipython") else ""

    def identify(self, wanted: list[str], names: Mapping[str, Any]) -> dict[str, str]:
        """Describe the object behind each dotted name. ".name" means a method of `_CLASSES`."""
        found = {}
        for dotted in wanted:
            root, *path = dotted.split(".")
            starts = {root: names[root]} if root in names else {} if root else _classes()
            for label, value in starts.items():
                with suppress(AttributeError):
                    for name in path:
                        value = getattr(value, name)
                    if identity := self._identity(value):
                        found[".".join([label, *path])] = identity
        return found

    def _identity(self, value: object) -> str:
        if type(value) is float:
            return repr(value)
        value = value.fget if isinstance(value, property) else value
        if not callable(value):
            return ""
        place = ""
        if isinstance(value, FunctionType):
            place = self._origin(value.__code__.co_filename, value.__globals__.get("__name__"))
            # torch wraps some of its own functions when its compiler is first imported.
            value = inspect.unwrap(value)
        code = value.__code__ if isinstance(value, FunctionType) else None
        name = code.co_qualname if code else getattr(value, "__qualname__", "")
        return f"{type(value).__name__} {name} {place}"


def _classes() -> dict[str, type]:
    return {
        name: getattr(sys.modules[home], name) for home, name in _CLASSES if home in sys.modules
    }


def _save_random_states(undo: ExitStack) -> None:
    """Restore the random generators on exit, so that running a test again affects no later one."""
    undo.callback(random.setstate, random.getstate())
    if numpy := sys.modules.get("numpy"):
        undo.callback(numpy.random.set_state, numpy.random.get_state())
    if torch := sys.modules.get("torch"):
        undo.callback(torch.default_generator.set_state, torch.default_generator.get_state())
