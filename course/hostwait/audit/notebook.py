"""Runs a notebook's cells from top to bottom, with no kernel. Only magics need IPython."""

import ast
import asyncio
import json
import linecache
import os
import re
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType

from hostwait.errors import UserError

# Lines that prepare the editor or the environment. An audit installs nothing.
_SETUP_MAGIC = re.compile(
    r"^([ \t]*)(%(matplotlib|(re)?load_ext +(autoreload|hostwait)|autoreload|config)|"
    r"[%!] *(pip3?|conda|uv))\b.*$",
    re.MULTILINE,
)
_TIMED = re.compile(r"\A\s*%%(time|capture)\b.*|^([ \t]*)%time +", re.MULTILINE)
_MAGIC = re.compile(r"^\s*(\w[\w, ]*=\s*)?[%!]|^\s*\?|\?\s*$", re.MULTILINE)


def read(path: Path) -> dict[int, str]:
    """The source of each code cell, by its position in the notebook, counted from 1."""
    try:
        document = json.loads(path.read_bytes())
        language = document.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = {
            number: "".join(cell["source"])
            for number, cell in enumerate(document["cells"], 1)
            if cell["cell_type"] == "code"
        }
        if not language.lower().startswith("python"):
            raise UserError(f"{path} is a notebook in {language}. The audit runs only Python.")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"{path} is a notebook that cannot be read. Open it in Jupyter, and save it again."
        ) from None
    cells = {n: _TIMED.sub(r"\2", _SETUP_MAGIC.sub(r"\1pass", code)) for n, code in cells.items()}
    magic = next((number for number, code in cells.items() if _needs_ipython(code)), None)
    if magic and not find_spec("IPython"):
        raise UserError(f"Cell {magic} of {path} uses a magic. Run `pip install ipython` first.")
    return cells


def run(path: Path, cells: dict[int, str], module: ModuleType) -> None:
    os.chdir(path.parent)
    os.environ.setdefault("MPLBACKEND", "agg")  # A plot must not wait for its window to be closed.
    vars(module)["display"] = lambda *values, **options: print(*values, sep="\n")
    for number, code in cells.items():
        name = f"{path} cell {number}"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        if _needs_ipython(code):
            from IPython.core.interactiveshell import InteractiveShell

            code = InteractiveShell.instance(user_module=module).transform_cell(code)
        for part in _compile(code, name):
            if coroutine := eval(part, vars(module)):
                asyncio.run(coroutine)


def _compile(code: str, name: str) -> list[CodeType]:
    """As in Jupyter, the value of the last line is shown, which waits if it is on the device."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    body = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True).body
    shows = body and isinstance(body[-1], ast.Expr) and not code.rstrip().endswith(";")
    last = ast.Interactive([body.pop()] if shows else [])
    return [
        compile(ast.Module(body, []), name, "exec", flags, dont_inherit=True),
        compile(last, name, "single", flags, dont_inherit=True),
    ]


def _needs_ipython(code: str) -> bool:
    try:
        ast.parse(code)
    except (SyntaxError, ValueError):
        return bool(_MAGIC.search(code))
    return False
