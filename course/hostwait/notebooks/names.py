"""Finds the global names that a cell binds and uses, without running the cell."""

import ast
import re
import symtable
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hostwait import syntax

_WORD = re.compile(r"[^\W\d]\w*")
_MAGIC = re.compile(
    r"^([ \t]*+)(?:([\w, ]++=)[ \t]*+)?(?:%(?=%?[a-z])|!(?!=)|\?).*$|^[\w.]+\?+$", re.M
)
_TIMED = re.compile(r"^([ \t]*)%time[ \t]+", re.M)
_NON_PYTHON_MAGIC = re.compile(r"\s*%%(?!(time|timeit|capture|prun)\b)")  # Such as %%writefile.
_DEFINITION = re.compile(r"^(?:def|class)[ \t]+(\w+)|^(\w+)[ \t]*=(?!=)", re.M)


@dataclass(frozen=True)
class Names:
    binds: frozenset[str] = frozenset()
    imports: frozenset[str] = frozenset()  # Those of `binds` that are imported. May hold "*".
    uses_now: frozenset[str] = frozenset()  # Read while the cell runs.
    uses_later: frozenset[str] = frozenset()  # Read when its functions are called.

    @property
    def uses(self) -> frozenset[str]:
        return self.uses_now | self.uses_later


def _without_magics(source: str) -> str:
    """Replace IPython magics, keeping line numbers. IPython's transformer takes quadratic time."""
    return _MAGIC.sub(lambda line: f"{line[1] or ''}{line[2] or ''}0", _TIMED.sub(r"\1", source))


class _AsGenerators(ast.NodeTransformer):
    def _comprehension(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        is_dict = isinstance(node, ast.DictComp)
        element = ast.Tuple([node.key, node.value], ast.Load()) if is_dict else node.elt
        return ast.GeneratorExp(element, node.generators)

    visit_ListComp = visit_SetComp = visit_DictComp = _comprehension


def _script_nodes(tree: ast.Module) -> Iterator[ast.AST]:
    """Yield the nodes of all top-level statements except function and class definitions."""
    for each in tree.body:
        if not isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from ast.walk(each)


def _with_generators(text: str, tree: ast.Module) -> str:
    """Turn comprehensions into generators. From 3.12, symtable lists their variables as global."""
    if not any(isinstance(node, ast.comprehension) for node in _script_nodes(tree)):
        return text
    return ast.unparse(_AsGenerators().visit(ast.parse(text)))


@lru_cache(maxsize=256)
def _parse(source: str) -> tuple[ast.Module, symtable.SymbolTable, str] | None:
    for text in (source, _without_magics(source)):
        try:
            with syntax.parser_lock():
                tree = ast.parse(text)
                return tree, symtable.symtable(_with_generators(text, tree), "cell", "exec"), text
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def statements(source: str) -> list[ast.stmt] | None:
    """The cell's top-level statements, or None if it is not valid Python."""
    parsed = _parse(source)
    return parsed[0].body if parsed else None


def first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


@lru_cache(maxsize=1024)
def normalized_source(source: str) -> str:
    """Return a string that is equal for two cells that differ only in comments and layout."""
    parsed = _parse(source)
    try:
        if parsed and parsed[2] == source:
            return ast.dump(parsed[0])
    except (RecursionError, ValueError):
        pass
    return " ".join(source.split())


def additions(source: str, original: str) -> str:
    """The top-level statements of `source` that `original` does not have."""
    known = set(map(normalized_source, _split(original)))
    return "\n".join(text for text in _split(source) if normalized_source(text) not in known)


def _split(source: str) -> list[str]:
    """The source of each top-level statement, or the whole cell if it is not valid Python."""
    body, lines = statements(source), source.split("\n")
    if body is None:
        return [source]
    spans = dict.fromkeys((first_line(each) - 1, each.end_lineno) for each in body)
    return ["\n".join(lines[start:end]) for start, end in spans]


def statement_at(source: str, line: int) -> str:
    """The full source of the top-level statement that includes this line."""
    for each in statements(source) or []:
        if first_line(each) <= line <= (each.end_lineno or 0):
            return "\n".join(source.split("\n")[first_line(each) - 1 : each.end_lineno])
    return ""


def dependent_lines(source: str, wanted: Collection[str]) -> tuple[set[int], set[str]]:
    """Find the statements that bind or depend on a `wanted` name: their lines and bound names."""
    lines: set[int] = set()
    bound: set[str] = set()
    text = source.split("\n")
    for each in statements(source) or []:
        found = names("\n".join(text[first_line(each) - 1 : each.end_lineno]))
        if any(name in wanted or name in bound for name in found.uses | found.binds):
            lines.add(each.lineno)
            bound |= found.binds - found.imports
    return lines, bound


@lru_cache(maxsize=1024)
def names(source: str) -> Names:
    if _NON_PYTHON_MAGIC.match(source):
        return Names()
    parsed = _parse(source)
    if parsed is None:
        return Names(frozenset(a or b for a, b in _DEFINITION.findall(source)))
    tree, table, text = parsed
    top = table.get_symbols()
    imports = {symbol.get_name() for symbol in top if symbol.is_imported()}
    if any(isinstance(node, ast.ImportFrom) and node.names[0].name == "*" for node in tree.body):
        imports.add("*")
    binds = imports | {symbol.get_name() for symbol in top if symbol.is_assigned()}
    # symtable leaves out what := binds from inside a comprehension.
    binds |= {node.target.id for node in _script_nodes(tree) if isinstance(node, ast.NamedExpr)}
    now = {symbol.get_name() for symbol in top if symbol.is_referenced()}
    now |= {
        node.target.id
        for node in ast.walk(tree)
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    } & binds
    for line in set(source.split("\n")) - set(text.split("\n")):
        now.update(_WORD.findall(line))
    later: set[str] = set()
    scopes = list(table.get_children())
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        later.update(symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
    return Names(*map(frozenset, (binds, imports, now - imports, later - imports)))


def modules(source: str) -> list[str]:
    """What the cell imports. `from a import b` gives both a and a.b, which may not be a module."""
    found = []
    for node in (node for each in statements(source) or [] for node in ast.walk(each)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            found += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return found
