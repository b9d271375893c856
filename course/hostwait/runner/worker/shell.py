"""An IPython shell that keeps what its cells print and display, up to a limit."""

import ast
import base64
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from hostwait.notebooks import outputs
from hostwait.notebooks.outputs import Output

_MOST_STUMBLES = 20


class OutputCapture:
    """The outputs of the cell that is running."""

    def __init__(self) -> None:
        self.take()

    def take(self) -> list[Output]:
        taken: list[Output] = getattr(self, "kept", [])
        self.kept: list[Output] = []
        self.characters = outputs.MAX_CHARACTERS
        self.bytes = 2 * outputs.MAX_PICTURE_BYTES
        self.full = False
        return taken

    def write(self, name: str, text: str) -> None:
        if self.full or not text:
            return
        part = text[: self.characters]
        self.characters -= len(part)
        if self.kept and self.kept[-1].get("name") == name:
            self.kept[-1]["text"] += part
        else:
            self._add(outputs.stream(part, name))
        if len(part) < len(text):
            self._cut()

    def show(self, bundle: dict[str, Any]) -> None:
        data = {"text/plain": outputs.plain(bundle.get("text/plain"))}
        for kind, value in bundle.items():
            if kind.startswith("image/") and isinstance(value, str | bytes):
                data[kind] = value if isinstance(value, str) else base64.b64encode(value).decode()
        self.bytes -= sum(map(len, data.values()))
        if self.bytes < 0:
            self._cut()
        self._add({"data": data})

    def _add(self, output: Output) -> None:
        if len(self.kept) >= outputs.MAX_OUTPUTS:
            self._cut()
        if not self.full:
            self.kept.append(output)

    def _cut(self) -> None:
        if not self.full:
            self.kept.append(outputs.stream(outputs.CUT))
        self.full = True


CAPTURE = OutputCapture()


class CapturedStream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, name: str, number: int) -> None:
        self.name, self.number = name, number

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        CAPTURE.write(self.name, text)
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.number

    def close(self) -> None:
        """Later cells print here too."""


class _Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        CAPTURE.show(data)

    def clear_output(self, wait: bool = False) -> None:
        """Progress bars call this. What came before is still worth reading in feedback."""


class _Hook(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        CAPTURE.show(format_dict)


class Shell(InteractiveShell):
    """Runs magics and shell commands as a kernel does, with no terminal and no sockets."""

    displayhook_class: ClassVar = _Hook  # type: ignore[misc]
    display_pub_class: ClassVar = _Publisher  # type: ignore[misc]

    _stumbles: list[tuple[int, BaseException]] | None = None

    @classmethod
    def start(cls) -> "Shell":
        config = Config({"HistoryManager": {"enabled": False}})
        shell = cls.instance(config=config, colors="nocolor")
        # Only text and pictures are kept, so nothing else is worth making.
        formatter: Any = shell.display_formatter
        formatter.active_types = ["text/plain", *outputs.PICTURES]
        # Plots need no window, and a notebook that asks for one must not fail.
        shell.register_magic_function(lambda line: None, "line", "matplotlib")
        # Whoever left this in a notebook went on to run its first cells again, by hand.
        shell.register_magic_function(lambda line: None, "line", "reset")
        # What IPython loads on first use is better loaded before a fork than after each.
        shell.find_line_magic("load_ext")
        shell.run_cell("pass")
        return shell

    def run_past_errors(self, source: str) -> list[tuple[int, BaseException]]:
        """Run a cell, and go on after a statement that raises. Returns each error with its line.

        A line that fails only here, such as an import, then costs nothing that does not need it.
        """
        stumbles = self._stumbles = []
        result = self.run_cell(source, store_history=True)
        self._stumbles = None
        if result.error_before_exec:
            return [(0, result.error_before_exec)]
        blank = source[: len(source) - len(source.lstrip())].count("\n")  # IPython drops these.
        return [(line + blank, error) for line, error in stumbles]

    async def run_ast_nodes(  # type: ignore[override]
        self, nodelist: list[ast.stmt], cell_name: str, interactivity: str, **options: Any
    ) -> bool:
        stumbles, self._stumbles, result = self._stumbles, None, options.get("result")
        if stumbles is None or result is None:  # A cell that a magic runs inside another.
            return await super().run_ast_nodes(nodelist, cell_name, interactivity, **options)
        for node in nodelist:
            shows = interactivity if node is nodelist[-1] else "none"
            if await super().run_ast_nodes([node], cell_name, shows, **options):
                error = result.error_in_exec or result.error_before_exec
                stumbles.append((node.lineno, error))
                means_to_stop = not isinstance(error, Exception) or isinstance(error, MemoryError)
                if means_to_stop or len(stumbles) >= _MOST_STUMBLES:
                    break
        return bool(stumbles)

    @contextmanager
    def blind(self) -> Iterator[None]:
        """Draw nothing in the block."""
        formatter: Any = self.display_formatter
        formatter.format = lambda *args, **kwargs: ({}, {})
        try:
            yield
        finally:
            del formatter.format

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """The session words errors itself, from the result of the cell."""

    showsyntaxerror = showtraceback

    def ask_exit(self) -> None:
        """A kernel would stop here. The cells that follow are still owed their run."""

    def system(self, cmd: str) -> None:
        sys.stdout.write(self._command(cmd))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        text = self._command(cmd)
        return SList(text.splitlines()) if split else text

    def _command(self, command: str) -> str:
        # A file, since a command that leaves a process behind would hold a pipe open.
        with tempfile.TemporaryFile() as said:
            expanded = self.var_expand(command, depth=2)
            done = subprocess.run(expanded, shell=True, stdout=said, stderr=said, check=False)
            self.user_ns["_exit_code"] = done.returncode
            said.seek(0)
            return said.read(outputs.MAX_CHARACTERS + 1).decode(errors="replace")
