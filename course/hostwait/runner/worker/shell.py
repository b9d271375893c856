"""An IPython shell that captures what its cells print and display, up to a limit."""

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

_MAX_ERRORS = 20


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
        data = {"text/plain": outputs.safe_text(bundle.get("text/plain"))}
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
        """Stay open, because later cells print to this stream too."""


class _Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        CAPTURE.show(data)

    def clear_output(self, wait: bool = False) -> None:
        """Do nothing. Progress bars call this, but the earlier output is useful in feedback."""


class _Hook(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        CAPTURE.show(format_dict)


class Shell(InteractiveShell):
    """Runs magics and shell commands as a kernel does, with no terminal and no sockets."""

    displayhook_class: ClassVar = _Hook  # type: ignore[misc]
    display_pub_class: ClassVar = _Publisher  # type: ignore[misc]

    _errors: list[tuple[int, BaseException]] | None = None

    @classmethod
    def start(cls) -> "Shell":
        config = Config({"HistoryManager": {"enabled": False}})
        shell = cls.instance(config=config, colors="nocolor")
        # Only text and pictures are kept, so do not render other formats.
        formatter: Any = shell.display_formatter
        formatter.active_types = ["text/plain", *outputs.PICTURES]
        # Plots need no window, and a notebook that asks for one must not fail.
        shell.register_magic_function(lambda line: None, "line", "matplotlib")
        # Ignore %reset: a learner who used it then ran the first cells again by hand.
        shell.register_magic_function(lambda line: None, "line", "reset")
        # Trigger IPython's lazy imports once before forking, and not in every worker.
        shell.find_line_magic("load_ext")
        shell.run_cell("pass")
        return shell

    def run_past_errors(self, source: str) -> list[tuple[int, BaseException]]:
        """Run a cell, and continue after a statement that raises. Return each error and its line.

        So a line that fails only on the grader, such as an import, breaks only code that needs it.
        """
        errors = self._errors = []
        result = self.run_cell(source, store_history=True)
        self._errors = None
        if result.error_before_exec:
            return [(0, result.error_before_exec)]
        blank = source[: len(source) - len(source.lstrip())].count("\n")  # IPython drops these.
        return [(line + blank, error) for line, error in errors]

    async def run_ast_nodes(  # type: ignore[override]
        self, nodelist: list[ast.stmt], cell_name: str, interactivity: str, **options: Any
    ) -> bool:
        errors, self._errors, result = self._errors, None, options.get("result")
        if errors is None or result is None:  # A cell that a magic runs inside another.
            return await super().run_ast_nodes(nodelist, cell_name, interactivity, **options)
        for node in nodelist:
            shows = interactivity if node is nodelist[-1] else "none"
            if await super().run_ast_nodes([node], cell_name, shows, **options):
                error = result.error_in_exec or result.error_before_exec
                errors.append((node.lineno, error))
                is_fatal = not isinstance(error, Exception) or isinstance(error, MemoryError)
                if is_fatal or len(errors) >= _MAX_ERRORS:
                    break
        return bool(errors)

    @contextmanager
    def no_display(self) -> Iterator[None]:
        """Turn off the rendering of displayed objects inside the block."""
        formatter: Any = self.display_formatter
        formatter.format = lambda *args, **kwargs: ({}, {})
        try:
            yield
        finally:
            del formatter.format

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """Print nothing. The session builds its own error message from the cell's result."""

    showsyntaxerror = showtraceback

    def ask_exit(self) -> None:
        """Ignore exit(). A Jupyter kernel would stop, but the later cells must still be graded."""

    def system(self, cmd: str) -> None:
        sys.stdout.write(self._command(cmd))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        text = self._command(cmd)
        return SList(text.splitlines()) if split else text

    def _command(self, command: str) -> str:
        # Not a pipe, because a command that leaves a process running would keep a pipe open.
        with tempfile.TemporaryFile() as output:
            expanded = self.var_expand(command, depth=2)
            done = subprocess.run(expanded, shell=True, stdout=output, stderr=output, check=False)
            self.user_ns["_exit_code"] = done.returncode
            output.seek(0)
            return output.read(outputs.MAX_CHARACTERS + 1).decode(errors="replace")
