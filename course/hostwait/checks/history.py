"""Records the last run of the cell that defines each name, to detect outdated definitions."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# These are regular expressions because they must also work on cells with syntax errors.
_BINDS = re.compile(r"^(?:(?:async +)?(def|class) +(\w+)|(\w+) *(?::[^=\n]+)?=(?!=))", re.M)
_DEFINES = r"\b(?:def|class) +{0}\b|\b{0} *(?::[^=\n]+)?=(?!=)"


@dataclass(frozen=True)
class CellRun:
    source: str
    cell_id: str | None
    error: BaseException | None  # Set only if the error stopped the cell from defining the name.
    is_definition: bool
    saved: tuple[int, int] | None  # The notebook file's modification time and size at that run.
    dropped: bool = False  # The cell has run again, and no longer defines the name.


class History:
    def __init__(self) -> None:
        self.runs: dict[str, CellRun] = {}
        self.shell: Any = None
        self._old_ids: dict[str, int] = {}

    def watch(self, shell: Any) -> None:
        self.shell = shell
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def stop(self) -> None:
        self.shell.events.unregister("pre_run_cell", self._before_cell)
        self.shell.events.unregister("post_run_cell", self._after_cell)
        self.runs, self.shell = {}, None

    @property
    def is_live(self) -> bool:
        """Whether a person runs the cells. A grader runs each once, so none can be outdated."""
        return hasattr(self.shell, "kernel") and "NBGRADER_EXECUTION" not in os.environ

    def _before_cell(self, info: Any) -> None:
        self._old_ids = {name: id(value) for name, value in list(self.shell.user_ns.items())}

    def _after_cell(self, result: Any) -> None:
        info = getattr(result, "info", None)  # An interrupted cell may have no result.
        source, cell_id = getattr(info, "raw_cell", ""), getattr(info, "cell_id", None)
        if not source:
            return
        error = result.error_before_exec or result.error_in_exec
        names, saved = self.shell.user_ns, _file_state(_notebook_path())
        for name, run in self.runs.items():
            is_gone = not re.search(_DEFINES.format(name), source)
            if cell_id and run.cell_id == cell_id and is_gone:
                unbound = self._old_ids.get(name) == id(names.get(name))
                self.runs[name] = CellRun(source, cell_id, error, run.is_definition, saved, unbound)
        for keyword, defined, assigned in _BINDS.findall(source):
            name = defined or assigned
            is_bound = name in names and self._old_ids.get(name) != id(names[name])
            self.runs[name] = CellRun(
                source, cell_id, None if is_bound else error, bool(keyword), saved
            )

    def was_edited(self, name: str, exercise: str) -> bool:
        """Whether the notebook was saved after `name` was defined, and no longer has that code."""
        run, path = self.runs[name], _notebook_path()
        if path is None or _file_state(path) == run.saved:
            return False
        try:
            cells = ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]
        except (OSError, ValueError, LookupError, TypeError):
            return False
        # If another notebook started this kernel, JPY_SESSION_NAME names that other notebook.
        has_test = any(f'checks.test("{exercise}"' in cell for cell in cells)
        return has_test and run.source.split() not in (cell.split() for cell in cells)


def _notebook_path() -> Path | None:
    name = os.environ.get("JPY_SESSION_NAME")  # Jupyter's server sets it.
    return Path(name) if name else None


def _file_state(path: Path | None) -> tuple[int, int] | None:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_size) if status else None


HISTORY = History()
