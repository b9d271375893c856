"""Remembers how the cell that defines each name last ran, to notice a kernel that is behind."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# By pattern, since the cells that matter most here do not parse.
_BINDS = re.compile(r"^(?:(?:async +)?(def|class) +(\w+)|(\w+) *(?::[^=\n]+)?=(?!=))", re.M)
_DEFINES = r"\b(?:def|class) +{0}\b|\b{0} *(?::[^=\n]+)?=(?!=)"


@dataclass(frozen=True)
class CellRun:
    source: str
    cell_id: str | None
    error: BaseException | None  # Only one that kept the name from being bound.
    is_definition: bool
    saved: tuple[int, int] | None  # The notebook file's time and size, as the cell ran.
    dropped: bool = False  # The cell has run again since, without the name.


class History:
    def __init__(self) -> None:
        self.runs: dict[str, CellRun] = {}
        self.shell: Any = None
        self._before: dict[str, int] = {}

    def watch(self, shell: Any) -> None:
        self.shell = shell
        shell.events.register("pre_run_cell", self._starting)
        shell.events.register("post_run_cell", self._finished)

    def stop(self) -> None:
        self.shell.events.unregister("pre_run_cell", self._starting)
        self.shell.events.unregister("post_run_cell", self._finished)
        self.runs, self.shell = {}, None

    @property
    def is_live(self) -> bool:
        """Whether a person runs the cells. A grader runs each once, in order, so none is stale."""
        return hasattr(self.shell, "kernel") and "NBGRADER_EXECUTION" not in os.environ

    def _starting(self, info: Any) -> None:
        self._before = {name: id(value) for name, value in list(self.shell.user_ns.items())}

    def _finished(self, result: Any) -> None:
        info = getattr(result, "info", None)  # An interrupted cell may have no result.
        source, cell_id = getattr(info, "raw_cell", ""), getattr(info, "cell_id", None)
        if not source:
            return
        error = result.error_before_exec or result.error_in_exec
        names, saved = self.shell.user_ns, _stamp(_notebook())
        for name, run in self.runs.items():
            is_gone = not re.search(_DEFINES.format(name), source)
            if cell_id and run.cell_id == cell_id and is_gone:
                unbound = self._before.get(name) == id(names.get(name))
                self.runs[name] = CellRun(source, cell_id, error, run.is_definition, saved, unbound)
        for keyword, defined, assigned in _BINDS.findall(source):
            name = defined or assigned
            is_bound = name in names and self._before.get(name) != id(names[name])
            self.runs[name] = CellRun(
                source, cell_id, None if is_bound else error, bool(keyword), saved
            )

    def was_edited(self, name: str, exercise: str) -> bool:
        """Whether the notebook was saved since `name` was defined, without the code that did it."""
        run, path = self.runs[name], _notebook()
        if path is None or _stamp(path) == run.saved:
            return False
        try:
            cells = ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]
        except (OSError, ValueError, LookupError, TypeError):
            return False
        # A kernel that another notebook's cell started is told that notebook's name.
        is_ours = any(f'checks.test("{exercise}"' in cell for cell in cells)
        return is_ours and run.source.split() not in (cell.split() for cell in cells)


def _notebook() -> Path | None:
    name = os.environ.get("JPY_SESSION_NAME")  # Jupyter's server sets it.
    return Path(name) if name else None


def _stamp(path: Path | None) -> tuple[int, int] | None:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_size) if status else None


HISTORY = History()
