"""The ways to start a program: a script, a module, an installed command, a notebook."""

import os
import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from hostwait.audit import files, notebook
from hostwait.errors import UserError


class Program(NamedTuple):
    argv: list[str]
    folder: str | None  # What Python would put first on sys.path.
    start: Callable[[ModuleType], object]  # Takes an empty `__main__`.


def as_module(name: str, args: Sequence[str]) -> Program:
    # Look up only the top-level name: finding a submodule runs its package, which may use the GPU.
    top = name.partition(".")[0]
    if not top or not (PathFinder.find_spec(top, [os.getcwd()]) or find_spec(top)):
        raise UserError(f"No module named {name}. Give -m the name that `python -m` takes.")
    return Program(["-m", *args], os.getcwd(), partial(_run_module, name))


def find(target: str, args: Sequence[str]) -> Program | None:
    """The program that `target` names, or None if it is a trace. Anything else is an error."""
    if not os.path.isfile(target) and Path(target).name == target and "python" not in target:
        if command := next(iter(entry_points(group="console_scripts", name=target)), None):
            return Program([target, *args], None, partial(_run_command, command))
        target = shutil.which(target) or target
        if files.is_executable(Path(target)):
            return Program([target, *args], None, _run_as_subprocess)
    path = Path(target)
    kind = files.kind_of(path)
    folder = os.path.dirname(os.path.realpath(target))
    if kind == "notebook":
        if args:
            raise UserError(f"A notebook takes no arguments. Put {args[0]} before {target}.")
        return Program([target], folder, partial(notebook.run, path.resolve(), notebook.read(path)))
    if kind == "shell":
        return Program([os.path.abspath(target), *args], None, _run_as_subprocess)
    return Program([target, *args], folder, _run_script) if kind == "script" else None


def _run_script(module: ModuleType) -> None:
    path = module.__file__ = os.path.abspath(sys.argv[0])
    module.__loader__ = loader = SourceFileLoader("__main__", path)
    vars(module).update(__cached__=None)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(module))


def _run_module(name: str, module: ModuleType) -> None:
    # `python -m` calls this too. The public run_module would restore the old `__main__` too early.
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def _run_command(command: EntryPoint, module: ModuleType) -> None:
    sys.exit(command.load()())


def _run_as_subprocess(module: ModuleType) -> None:
    """Runs a shell script or a binary. A Python that it starts is audited like any other child."""
    sys.exit(subprocess.call([*files.interpreter(Path(sys.argv[0])), *sys.argv]))
