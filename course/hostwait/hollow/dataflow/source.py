"""The program's source files, indexed by the names that they read, define and call."""

from __future__ import annotations

import ast
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from hostwait import syntax
from hostwait.trace.sites import is_library

Node = Any  # A node of the syntax tree. Each gets `parent`, `scope` and `file`.

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)


class Position(NamedTuple):
    """The instruction that one frame is running."""

    code: CodeType
    offset: int

    @property
    def span(self) -> tuple[int | None, ...]:
        """The first and last lines, and then the first and last columns."""
        return next(islice(self.code.co_positions(), self.offset // 2, None), (None,) * 4)


def stack_of(frames: Iterable[FrameType]) -> tuple[Position, ...]:
    return tuple(Position(frame.f_code, frame.f_lasti) for frame in frames)


class File:
    def __init__(self, name: str, tree: ast.Module) -> None:
        self.name = name
        self.is_library = is_library(name)
        self.is_cell = not name.endswith(".py") or "ipykernel" in name  # Cells share their globals.
        self.tree = tree
        self.names: defaultdict[str, list[Node]] = defaultdict(list)  # Where each is read.
        self.attributes: defaultdict[str, list[Node]] = defaultdict(list)
        self.calls: defaultdict[str, list[Node]] = defaultdict(list)
        self.definitions: defaultdict[str, list[Node]] = defaultdict(list)
        self.stored: set[str] = set()  # The attributes that are assigned to.
        self._bound: set[tuple[Node, str]] = set()
        self._shared: set[tuple[Node, str]] = set()  # By `global` or `nonlocal`.
        pending: list[tuple[Node, Node, Node]] = [(tree, None, tree)]
        while pending:
            node, parent, scope = pending.pop()
            node.parent, node.scope, node.file = parent, scope, self
            self._index(node)
            inner = node if isinstance(node, FUNCTIONS + COMPREHENSIONS) else scope
            children = ast.iter_child_nodes(node)
            # Python shares the nodes of operators and contexts among all trees.
            pending += (
                (child, node, inner) for child in children if child._fields or child._attributes
            )

    def _index(self, node: Node) -> None:
        scope = node.scope
        is_read = isinstance(getattr(node, "ctx", None), ast.Load)
        if isinstance(node, ast.Name) and is_read:
            self.names[node.id].append(node)
        elif isinstance(node, ast.Name | ast.arg):
            self._bound.add((scope, name_of(node)))
        elif isinstance(node, ast.Global | ast.Nonlocal):
            self._shared.update((scope, name) for name in node.names)
        elif isinstance(node, ast.Attribute) and is_read:
            self.attributes[node.attr].append(node)
        elif isinstance(node, ast.Attribute):
            self.stored.add(node.attr)
        elif isinstance(node, ast.Call):
            self.calls[name_of(node.func)].append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            self.definitions[node.name].append(node)

    def owner(self, node: Node) -> Node:
        """The function, comprehension or module whose variable this name is."""
        scope, name = node.scope, name_of(node)
        while scope.parent and ((scope, name) not in self._bound or (scope, name) in self._shared):
            scope = scope.scope
        return scope

    def node_at(self, position: Position) -> Node | None:
        """The smallest expression or statement around an instruction."""
        first, last, start, end = position.span
        if first is None or last is None:
            return None
        is_exact = start is not None and end is not None
        found = None
        pending: list[Node] = [self.tree]
        while pending:
            node: Node = pending.pop()
            if hasattr(node, "end_lineno"):
                begins = node.lineno, node.col_offset
                ends = node.end_lineno, node.end_col_offset
                if is_exact:
                    contains = begins <= (first, start) and (last, end) <= ends
                else:
                    contains = isinstance(node, ast.stmt) and begins[0] <= first <= ends[0]
                if not contains:
                    continue
                found = node
            pending += ast.iter_child_nodes(node)
        return found


def read(name: str) -> File | None:
    text = "".join(linecache.getlines(name))
    return _parsed(name, text) if text else None


@lru_cache(maxsize=256)
def _parsed(name: str, text: str) -> File | None:
    try:
        return File(name, syntax.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return None


def users_files(word: str) -> Iterator[File]:
    """The user's own modules and notebook cells in which `word` occurs."""
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    names = [name for module in modules if (name := str(module.get("__file__"))).endswith(".py")]
    for name in dict.fromkeys([*names, *linecache.cache]):
        is_wanted = not is_library(name) and any(word in line for line in linecache.getlines(name))
        if is_wanted and (file := read(name)):
            yield file


def name_of(node: Node) -> str:
    """Returns the name of a variable, a parameter or an attribute, and "" for anything else."""
    return (
        getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", "") or ""
    )


def ancestors(node: Node) -> Iterator[Node]:
    while (node := node.parent) is not None:
        yield node


def readers(variable: Node) -> Iterator[Node]:
    """The places that may read what is stored in a variable or a parameter here."""
    file, name = variable.file, name_of(variable)
    owner = file.owner(variable)
    for node in file.names[name]:
        if file.owner(node) is owner and _can_reach(variable, node, owner):
            yield node
    if file.is_cell and owner is file.tree:
        for cell in users_files(name):
            if cell.is_cell and cell is not file:
                yield from (node for node in cell.names[name] if cell.owner(node) is cell.tree)


def _can_reach(store: Node, load: Node, owner: Node) -> bool:
    """Scripts reuse names. This is false if `load` clearly cannot see the value of `store`."""
    around_store = set(ancestors(store))
    for outer in ancestors(load):
        if isinstance(outer, ast.For) and outer not in around_store:
            binds = name_of(store) in map(name_of, ast.walk(outer.target))
            if binds and load.lineno > (outer.iter.end_lineno or 0):
                return False
    if store.scope is not owner or any(isinstance(s, FUNCTIONS) for s in _scopes(load, owner)):
        return True
    if (load.lineno, load.col_offset) >= (store.lineno, store.col_offset):
        return True
    return any(isinstance(outer, _LOOPS) and outer in around_store for outer in ancestors(load))


def _scopes(node: Node, owner: Node) -> Iterator[Node]:
    while (node := node.scope) is not owner:
        yield node
