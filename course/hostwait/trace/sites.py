"""Finds the user's own line on the call stack, and the library frames that it called."""

import ast
import atexit
import linecache
import os
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from types import CodeType, FrameType
from typing import Any

from hostwait import syntax
from hostwait.trace.records import Frame, Site

_HOSTWAIT_DIR = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (
    _HOSTWAIT_DIR,
    *(folder + os.sep for folder in getattr(find_spec("torch"), "submodule_search_locations", ())),
    os.path.dirname(os.__file__) + os.sep,
    sysconfig.get_path("scripts") + os.sep,
    "<frozen ",
    "<eval_with_key",  # The code that torch.fx generates.
)
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# Functions and modules that only forward a call. Their frames are not shown to the user.
_FORWARDING_FUNCTIONS = ("_wrapped_call_impl", "_call_impl", "decorate_context")
_FORWARDING_MODULES = {
    "contextlib",
    "torch._ops",
    "torch._tensor",
    "torch.overrides",
    "torch.utils._device",
}
_WRAPPERS = {"wrapper", "wrapped", "inner", "_fn", "_use_grad", "decorate_autocast"}
_MAX_CACHED = 20_000
_MAX_STATEMENT_LINES = 12
_BLOCK_NODES = ast.stmt | ast.excepthandler | ast.match_case

IN_TEST = "the test"  # The `file` of a site that is in a lesson's test, and not in the answer.

_HOSTWAIT, _LIBRARY, _TEST, _USER = range(4)
_roles: dict[str, int] = {}
_tests: list[CodeType] = []  # The test functions that are running.
# Caches, keyed by `_stack_key`. They keep the code objects alive, so that no id is reused.
_sites: dict[tuple[int, ...], tuple[Site, list[CodeType]]] = {}
_paths: dict[tuple[int, ...], tuple[Frame, ...]] = {}
# Dynamo prints errors if code that it generated is freed after Python has cleared torch's modules.
atexit.register(_sites.clear)
atexit.register(_paths.clear)


@lru_cache(maxsize=4096)
def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) or not _PACKAGE_FOLDERS.isdisjoint(file.split(os.sep))


@contextmanager
def running_test(test: CodeType) -> Iterator[None]:
    """Within the block, lines in the file of `test` are attributed to the user's calling line.

    If an answer calls a function that the test gave it, the site is then the answer's own line.
    """
    _tests.append(test)
    _roles[test.co_filename] = _TEST
    try:
        yield
    finally:
        _tests.pop()
        _roles.pop(test.co_filename, None)


def frames(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The calling frames that are not this package's own, innermost first."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_HOSTWAIT_DIR):
            yield frame
        frame = frame.f_back


def caller() -> str:
    """The name of the module that made the call now being handled."""
    modules = (frame.f_globals.get("__name__", "") for frame in frames())
    return next((name for name in modules if name not in _FORWARDING_MODULES), "")


def user_frame() -> FrameType | None:
    return next((frame for frame in frames() if not is_library(frame.f_code.co_filename)), None)


def here() -> Site:
    """The innermost line that the user wrote, and the library function that it called.

    A thread that a library started has no such line. It gets the library's innermost line.
    """
    frame = sys._getframe(1)
    key = _stack_key(frame)
    return (_sites.get(key) or _cache_site(key, frame))[0]


def located(frame: FrameType | None = None) -> tuple[Site, tuple[Frame, ...]]:
    """Returns `here()` and the call stack from that line inwards, without forwarding frames."""
    frame = frame or sys._getframe(1)
    key = _stack_key(frame)
    site = (_sites.get(key) or _cache_site(key, frame))[0]
    path = _paths.get(key)
    if path is None:
        path = _paths[key] = tuple(
            _describe(call) for call in reversed(_calls(frame)) if not _only_forwards(call)
        )
    return site, path


def at(code: CodeType, line: int, via: str = "") -> Site:
    file = code.co_filename
    return Site(display_name(file), line, linecache.getline(file, line).strip(), via)


def _stack_key(frame: FrameType | None) -> tuple[int, ...]:
    key: tuple[int, ...] = ()
    while frame is not None:
        code = frame.f_code
        role = _roles.get(code.co_filename)
        if role is None:
            file = code.co_filename
            is_ours = file.startswith(_HOSTWAIT_DIR)
            role = _HOSTWAIT if is_ours else _LIBRARY if is_library(file) else _USER
            _roles[file] = role
        if role != _HOSTWAIT:
            key += id(code), frame.f_lasti
            if role == _USER or (role == _TEST and code in _tests):
                break
        frame = frame.f_back
    return key


def _calls(frame: FrameType) -> list[FrameType]:
    """The frames from the innermost out to the user's, or else out to the nearest test frame."""
    calls: list[FrameType] = []
    to_test: list[FrameType] = []
    for call in frames(frame):
        calls.append(call)
        if _roles.get(call.f_code.co_filename) == _TEST:
            to_test = to_test or calls.copy()
            if call.f_code in _tests:
                break
        elif not is_library(call.f_code.co_filename):
            return calls
    return to_test or calls


def _cache_site(key: tuple[int, ...], frame: FrameType) -> tuple[Site, list[CodeType]]:
    if len(_sites) >= _MAX_CACHED:
        _paths.clear()
        _sites.clear()
    calls = _calls(frame)
    if not calls:
        site = Site()
    elif is_library(calls[-1].f_code.co_filename):
        site = at(calls[0].f_code, _line(calls[0]))
    else:
        via = next(filter(None, map(_library_name, reversed(calls[:-1]))), "")
        site = at(calls[-1].f_code, _line(calls[-1]), via)
        if _roles.get(calls[-1].f_code.co_filename) == _TEST:
            site = site._replace(file=IN_TEST, line=None)
    known = _sites[key] = site, [call.f_code for call in calls]
    return known


def _line(frame: FrameType) -> int:
    return frame.f_lineno or frame.f_code.co_firstlineno  # Some instructions belong to no line.


def _only_forwards(frame: FrameType) -> bool:
    code, module = frame.f_code, frame.f_globals.get("__name__", "")
    return is_library(code.co_filename) and (
        module in _FORWARDING_MODULES
        or code.co_name in _FORWARDING_FUNCTIONS
        or (module.startswith("torch.") and code.co_name in _WRAPPERS)
    )


def _describe(frame: FrameType) -> Frame:
    file, line = frame.f_code.co_filename, _line(frame)
    return Frame(display_name(file), line, frame.f_code.co_name, statement(file, line))


def statement(file: str, line: int) -> str:
    """The whole statement that contains this line. For an `if` or a `for`, only the header."""
    lines = linecache.getlines(file)
    around = [span for span in _statements("".join(lines)) if line in span]
    span = min(around, key=len, default=range(line, line + 1))
    first = max(span.start, min(line - _MAX_STATEMENT_LINES // 2, span.stop - _MAX_STATEMENT_LINES))
    chosen = lines[first - 1 : min(span.stop, first + _MAX_STATEMENT_LINES) - 1]
    return textwrap.dedent("".join(chosen)).strip()


@lru_cache(maxsize=64)
def _statements(source: str) -> list[range]:
    try:
        nodes: list[Any] = syntax.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []
    spans = []
    while nodes:
        node = nodes.pop()
        children = list(ast.iter_child_nodes(node))
        inner = [child for child in children if isinstance(child, _BLOCK_NODES)]
        nodes += inner
        if isinstance(node, ast.stmt):
            header = (part for x in children if x not in inner for part in ast.walk(x))
            ends = [getattr(part, "end_lineno", 0) for part in header] if inner else []
            last = max([node.lineno, *ends]) if inner else node.end_lineno or node.lineno
            spans.append(range(node.lineno, last + 1))
    return spans


def _library_name(frame: FrameType) -> str:
    name = frame.f_code.co_qualname
    module = frame.f_globals.get("__name__", "")
    if "<" in name or name.endswith(_FORWARDING_FUNCTIONS) or module in _FORWARDING_MODULES:
        return ""
    if "." in name:
        return name
    package = [part for part in module.split(".") if not part.startswith("_")]
    # A package usually exports its modules' functions: torch.save, not torch.serialization.save.
    for length in range(1, len(package) + 1):
        home = ".".join(package[:length])
        if vars(sys.modules.get(home, sys)).get(name) is frame.f_globals.get(name):
            return f"{home}.{name}"
    return f"{module}.{name}"


def display_name(file: str) -> str:
    """The file name to show. A notebook cell's temporary file becomes, say, "Cell In[7]"."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_shell() if get_shell else None
    if shell is None:
        return file
    if hasattr(shell.compile, "format_code_name"):
        label = shell.compile.format_code_name(file)
        return " ".join(label) if label else file
    # IPython 7 keeps no table of cells. So search its history for this file's code.
    if file not in getattr(linecache, "_ipython_cache", ()):
        return file
    code = "".join(linecache.getlines(file)).strip()
    history = reversed(list(enumerate(shell.history_manager.input_hist_parsed)))
    return f"Cell In[{next((count for count, cell in history if cell.strip() == code), ' ')}]"
