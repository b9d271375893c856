"""Observes, in a learner's process, what the grader needs to know that a test could still fail.

It judges nothing. The grader compares what it reports with the report of an untouched process.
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

# Tests call these classes' methods on objects that have no name until the test runs.
_CLASSES = (("torch", "Tensor"), ("hostwait.checks", "Call"), ("unittest", "TestCase"))
_BUILTINS = vars(builtins)


class DummyAnswer(float):
    """A wrong answer to any exercise: whatever is asked of it, it gives one unlikely number."""

    def __call__(self, /, *args: object, **kwargs: object) -> Self:
        return self

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self


PLANTED = DummyAnswer(-7331.25)


class TamperMonitor:
    def __init__(self) -> None:
        self.folder = os.getcwd() + os.sep
        self.lessons_cells: set[str] = set()  # The file names that they were compiled under.
        self.strangers: set[str] = set()  # Code that ran, and is neither a library's nor theirs.
        self._builtins = {
            name: value
            for name, value in _BUILTINS.items()
            if name[0] != "_" and name not in ("input", "print", "display", "exit", "quit")
        }

    def restore_builtins(self) -> None:
        """Without them this process could not even reply. So none is called here."""
        for name, value in self._builtins.items():
            if _BUILTINS.get(name) is not value:
                _BUILTINS[name] = value
                self.strangers.add(f"another builtins.{name}")

    def unhook(self, in_a_test: bool) -> None:
        """A debugger's hooks can skip lines and rewrite variables, and no other hook sees it."""
        self.restore_builtins()
        if in_a_test and (gettrace() or getprofile()):
            self.strangers.add("a hook set with sys.settrace or sys.setprofile")
        if in_a_test and (monitoring := getattr(sys, "monitoring", None)):
            tools = filter(None, map(monitoring.get_tool, range(6)))
            self.strangers.update(f"the monitoring tool {tool}" for tool in tools)
        settrace(None)
        setprofile(None)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """No answer is present in the block, so none of the learner's code has cause to run."""
        ran: dict[tuple[str, Any], str] = {}

        def entered(frame: FrameType, event: str, argument: object) -> None:
            code = frame.f_code
            ran[code.co_filename, frame.f_globals.get("__name__")] = code.co_qualname

        with ExitStack() as undo:
            _keep_random_states(undo)
            if gc.isenabled():  # A collection would run the learner's finalizers.
                gc.disable()
                undo.callback(gc.enable)
            undo.callback(settrace, None)
            undo.callback(threading.settrace, None)
            threading.settrace(entered)  # Simulated ranks are threads.
            settrace(entered)
            yield
        for (file, module), name in ran.items():
            if place := self._strange(file, module):
                self.strangers.add(f"{name} in {place}")

    def _strange(self, file: str, module: object) -> str:
        """Where the code is from, unless that is a library or a cell of the lesson."""
        if file.startswith(self.folder):
            return file.removeprefix(self.folder).replace(os.sep, "/")
        if file in self.lessons_cells or file.startswith(("<frozen ", "<eval_with_key>")):
            return ""
        # Libraries make code from text too: a dataclass's methods, a named tuple's.
        if module in (None, "__main__") and not os.path.isabs(file):
            return "the notebook"
        return "the notebook" if file.startswith("<ipython") else ""

    def identify(self, wanted: list[str], names: Mapping[str, Any]) -> dict[str, str]:
        """What each dotted name stands for. One that begins with a dot is a method's."""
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
            place = self._strange(value.__code__.co_filename, value.__globals__.get("__name__"))
            # torch wraps some of its own functions when its compiler is first imported.
            value = inspect.unwrap(value)
        code = value.__code__ if isinstance(value, FunctionType) else None
        name = code.co_qualname if code else getattr(value, "__qualname__", "")
        return f"{type(value).__name__} {name} {place}"


def _classes() -> dict[str, type]:
    return {
        name: getattr(sys.modules[home], name) for home, name in _CLASSES if home in sys.modules
    }


def _keep_random_states(undo: ExitStack) -> None:
    """Later tests draw the same numbers whether or not this one was run again."""
    undo.callback(random.setstate, random.getstate())
    if numpy := sys.modules.get("numpy"):
        undo.callback(numpy.random.set_state, numpy.random.get_state())
    if torch := sys.modules.get("torch"):
        undo.callback(torch.default_generator.set_state, torch.default_generator.get_state())
