"""Follows a placeholder through the source, from the expression that read it to its uses."""

from __future__ import annotations

import ast
import builtins
import dis
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hostwait.hollow.dataflow import names, patterns, source
from hostwait.hollow.dataflow.patterns import ANY
from hostwait.hollow.dataflow.source import COMPREHENSIONS, Node, Position, name_of
from hostwait.trace import sites
from hostwait.trace.records import Site
from hostwait.trace.verdict import accepts

_LONGEST_PATH = 4
_IN_TORCH = re.compile(r"-packages/torch/")


class Use(NamedTuple):
    """A place where a placeholder decides what the program does."""

    choice: str  # "branch" or "shape"
    site: Site


class _Value(NamedTuple):
    """An expression whose value holds a placeholder."""

    node: Node
    path: tuple[object, ...] = ()  # The keys that lead to it, if the value is a container.
    selects: bool = False  # Whether it is a mask, or has a length that a mask chose.

    def at(self, node: Node) -> _Value:
        return self._replace(node=node)

    def inside(self, node: Node, *keys: object) -> _Value:
        return _Value(node, (*keys, *self.path)[:_LONGEST_PATH], self.selects)

    def element(self, node: Node, key: object = ANY) -> Iterator[_Value]:
        if not self.path or ANY in (key, self.path[0]) or key == self.path[0]:
            yield _Value(node, self.path[1:], self.selects)


_Steps = Iterator[_Value | Use]


def first_use(stack: tuple[Position, ...], is_mask: bool = False) -> Use | None:
    """The first branch or shape that depends on what the innermost frame of `stack` is reading.

    `first_use(stack_of(sites.frames()))` is None if the value is only logged or tested for NaN.
    A use on a line with the comment `# hostwait: accept` does not count.
    """
    returned, is_in_a_library = [_Value(None, (), is_mask)], False
    for depth, position in enumerate(stack):
        name = position.code.co_filename
        if depth and _is_comprehension(stack[depth - 1]):
            continue  # Its result was followed in the function around it, which is this frame.
        others: Iterable[_Value | Use] = ()
        if sites.is_library(name):
            is_in_a_library |= not _IN_TORCH.search(name) and "-packages" in name
        elif is_in_a_library:
            if not any(map(_is_users_source, stack[depth:])):
                return None  # The rest only started the library, as in a worker of pytest-xdist.
            # A trainer passes values on in ways that cannot be followed, so assume that it did.
            returned, others = [*returned, _Value(None)], _in_callbacks()
            is_in_a_library = False
        if not returned:
            continue
        file = source.read(name)
        if node := file.node_at(position) if file else None:
            steps = [
                s for value in returned for s in _enter_frame(position, node, value, not depth)
            ]
            use, returned = _search([*steps, *others], patterns.function_of(node))
            if use:
                return use
        elif not sites.is_library(name):
            return Use("branch", Site(name, position.span[0]))  # Nothing shows that it is harmless.
    return None


def _is_users_source(position: Position) -> bool:
    name = position.code.co_filename
    return not sites.is_library(name) and source.read(name) is not None


def _in_callbacks() -> _Steps:
    """Follows the metrics that a trainer passes to its callbacks."""
    for name in names.STOP_EARLY:
        for file in source.users_files(name):
            if not file.definitions[name]:
                yield from (_use("branch", call) for call in file.calls[name])
    for file in source.users_files("def on_"):
        hooks = (f for name, fs in file.definitions.items() if name.startswith("on_") for f in fs)
        for parameter in (part for hook in hooks for part in ast.walk(hook)):
            if isinstance(parameter, ast.arg) and parameter.arg in names.HOLD_METRICS:
                yield from (_Value(node, (ANY,)) for node in source.readers(parameter))


def _search(start: list[_Value | Use], function: Node) -> tuple[Use | None, list[_Value]]:
    """The first use, or else what the running `function` returns to its caller."""
    pending, returned = deque(start), []
    seen = set(pending)
    while pending:
        step = pending.popleft()
        if isinstance(step, Use):
            if not accepts(step.site.source):
                return step, []
            continue
        parent = step.node.parent
        if isinstance(parent, ast.Return | ast.Yield | ast.YieldFrom | ast.Lambda):
            result = step.inside(step.node, ANY) if isinstance(parent, ast.Yield) else step
            if patterns.function_of(step.node) is function:
                returned.append(result)
                continue
            following = set(_return(result)) - seen
        else:
            following = set(_follow(step)) - seen
        seen |= following
        pending += sorted(following, key=_line_of)
    return None, returned


def _line_of(step: _Value | Use) -> int:
    return (step.site.line or 0) if isinstance(step, Use) else step.node.lineno


def _enter_frame(position: Position, node: Node, value: _Value, is_innermost: bool) -> _Steps:
    """The value is the result of the instruction that a frame is running, which `node` holds."""
    instruction = dis.opname[position.code.co_code[position.offset]]
    if "_IF_" in instruction or instruction == "TO_BOOL":
        yield from map(value.at, patterns.tests_of(node))
    elif isinstance(node, ast.stmt):
        parts = (getattr(node, field, None) for field in ("test", "iter", "value"))
        yield from map(value.at, filter(None, parts))
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        yield from _store(node, value)
    elif is_innermost and patterns.takes_a_size(node):  # torch reads a tensor given as a size.
        yield _use("shape", node)
    elif name_of(function := getattr(node, "func", node)) not in names.FINITE_TESTS | {"print"}:
        if isinstance(function, ast.Attribute) and function.attr == "copy_":
            yield from _put_in(function.value, value)
        yield value.at(node)


def _follow(value: _Value) -> _Steps:
    node, parent = value.node, value.node.parent
    if node in patterns.tests_of(parent):
        yield from _condition(parent, value)
    elif isinstance(parent, ast.Assign):
        for target in parent.targets:
            yield from _store(target, value)
    elif isinstance(parent, ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
        yield from _store(parent.target, value)
        if isinstance(parent, ast.NamedExpr):
            yield value.at(parent)
    elif isinstance(parent, ast.For | ast.AsyncFor | ast.comprehension):
        if value.selects and not value.path and not isinstance(parent, ast.comprehension):
            yield _use("branch", node)
        for element in value.element(node):
            yield from _store(parent.target, element)
    elif isinstance(parent, ast.keyword):
        yield from _argument(node.parent.parent, value)
    elif isinstance(parent, ast.Call) and node is not parent.func:
        yield from _argument(parent, value)
    else:
        yield from _operand(parent, value)


def _return(value: _Value) -> _Steps:
    """Follows the result of a function that is not running, to every call of that name."""
    function = patterns.function_of(value.node)
    if name := getattr(function, "name", ""):
        is_property = any("property" in name_of(d) for d in function.decorator_list)
        for file in source.users_files(name):
            yield from map(value.at, (file.attributes if is_property else file.calls)[name])


def _operand(parent: Node, value: _Value) -> _Steps:
    """The value is an operand of the expression `parent`."""
    node = value.node
    if isinstance(parent, ast.Attribute):
        yield from _attribute(parent, value)
    elif isinstance(parent, ast.Slice):
        yield _use("shape", node)
    elif isinstance(parent, ast.Subscript) and node is parent.slice:
        if isinstance(parent.ctx, ast.Load):
            is_called = getattr(parent.parent, "func", None) is parent  # type: ignore[attr-defined]
            if is_called or value.selects:
                yield _use("branch" if is_called else "shape", node)
            yield _Value(parent)
    elif isinstance(parent, ast.Subscript):
        if isinstance(parent.slice, ast.Slice):
            yield value.at(parent)
        elif isinstance(parent.ctx, ast.Load):
            yield from value.element(parent, patterns.key_of(parent.slice))
    elif isinstance(parent, ast.Compare):
        if not patterns.has_a_known_answer(parent, node, bool(value.path)):
            yield _Value(parent, (), True)
    elif isinstance(parent, ast.Tuple):
        yield value.inside(parent, parent.elts.index(node))
    elif isinstance(parent, ast.Dict) and node in parent.values:
        key = parent.keys[parent.values.index(node)]
        yield value.inside(parent, patterns.key_of(key)) if key else value.at(parent)
    elif isinstance(parent, (ast.List, ast.Set, *COMPREHENSIONS)):
        yield value.inside(parent, ANY)
    elif isinstance(parent, ast.Starred):
        yield from value.element(parent)
    elif isinstance(parent, ast.expr) and not isinstance(parent, ast.FormattedValue):
        yield value.at(parent)


def _attribute(attribute: Node, value: _Value) -> _Steps:
    name, call = attribute.attr, attribute.parent
    if name in names.IGNORE_THE_VALUE or (name in names.SIZES and not value.selects):
        return
    if getattr(call, "func", None) is not attribute:
        # What is put in an object of the user's own class is followed through its methods.
        is_tracked = value.path[:1] == (ANY,) and any(
            name in file.stored for file in source.users_files(name)
        )
        if isinstance(attribute.ctx, ast.Load) and not is_tracked:
            yield from value.element(attribute, name)
    elif name == "items":
        yield _Value(call, (ANY, 1, *value.path[1:]), value.selects)
    elif name in names.GIVE_AN_ELEMENT:
        yield from value.element(call, patterns.key_of(call.args[0]) if call.args else ANY)
    else:
        yield _Value(call, value.path, value.selects or name in names.SELECTORS)


def _argument(call: Node, value: _Value) -> _Steps:
    """The value is an argument of `call`."""
    node, name = value.node, name_of(call.func)
    keyword = node.parent.arg if isinstance(node.parent, ast.keyword) else None
    place = call.args.index(node) if node in call.args else None
    if name in names.IGNORE_THE_VALUE or (name in names.SIZES and not value.selects):
        return
    if name == "range" or patterns.is_a_size(call, place, keyword):
        yield _use("branch" if name == "range" else "shape", node)
        return
    functions = [] if node.file.is_library else list(_functions_called(call))
    for function in functions:
        yield from _bind(function, place, keyword, value)
    if is_method := isinstance(call.func, ast.Attribute):  # It may be a library's method.
        if name in names.ADD_AN_ELEMENT or (name == "update" and keyword):
            yield from _put_in(call.func.value, value.inside(node, keyword or ANY))
        elif name in names.ADD_ALL_ELEMENTS:
            yield from _put_in(call.func.value, value if value.path else value.inside(node, ANY))
    if keyword and (name == "dict" or name[:1].isupper()):
        yield value.inside(call, keyword)
    elif name in ("enumerate", "zip"):
        position = 1 if name == "enumerate" else place
        yield from (e.inside(call, ANY, position) for e in value.element(node))
    elif name in names.KEEP_THE_ELEMENTS:
        yield value.at(call)
    elif is_method or not any(function.name == name for function in functions):
        selects = name in names.SELECTORS or (name == "where" and len(call.args) == 1)
        keeps_mask = value.selects and name not in ("sum", "mean", "int", "float")
        yield _Value(call, (), selects or keeps_mask)


def _functions_called(call: Node) -> Iterator[Node]:
    """The user's functions that a call may lead to, going by their names."""
    name = name_of(call.func)
    found = [d for file in source.users_files(name) for d in file.definitions[name]] if name else []
    if not found and isinstance(call.func, ast.Name) and not hasattr(builtins, name):
        found = [d for file in source.users_files("__call__") for d in file.definitions["__call__"]]
    for definition in found:
        if isinstance(definition, ast.ClassDef):
            yield from (part for part in definition.body if getattr(part, "name", "") == "__init__")
        else:
            yield definition


def _bind(function: Node, place: int | None, keyword: str | None, value: _Value) -> _Steps:
    spec = function.args
    positional = [*spec.posonlyargs, *spec.args]
    if positional and positional[0].arg in ("self", "cls"):
        positional = positional[1:]
    if isinstance(value.node, ast.Starred) or (place is None and keyword is None):
        parameters, rest = [*positional[place or 0 :], *spec.kwonlyargs], None
    elif place is not None:
        parameters, rest = positional[place : place + 1], spec.vararg
    else:
        parameters = [p for p in (*positional, *spec.kwonlyargs) if p.arg == keyword]
        rest = spec.kwarg
    for parameter in parameters:
        yield from map(value.at, source.readers(parameter))
    if rest and not parameters:
        yield from (value.inside(node, keyword or ANY) for node in source.readers(rest))


def _store(target: Node, value: _Value) -> _Steps:
    if isinstance(target, ast.Name):
        yield from map(value.at, source.readers(target))
    elif isinstance(target, ast.Tuple | ast.List):
        is_fixed = not any(isinstance(part, ast.Starred) for part in target.elts)
        for place, part in enumerate(target.elts):
            for element in value.element(part, place if is_fixed else ANY):
                yield from _store(part.value if isinstance(part, ast.Starred) else part, element)
    elif isinstance(target, ast.Subscript):
        yield from _put_in(target.value, value.inside(target, patterns.key_of(target.slice)))
    elif isinstance(target, ast.Attribute) and not target.file.is_library:  # type: ignore[attr-defined]
        for file in source.users_files(target.attr):
            reads = file.attributes[target.attr]
            yield from (value.at(n) for n in reads if getattr(n.parent, "func", None) is not n)


def _put_in(container: Node, value: _Value) -> _Steps:
    """A change to a container that is a parameter also shows in the caller's variable."""
    yield from _store(container, value)
    function, name = patterns.function_of(container), getattr(container, "id", None)
    if not isinstance(function, ast.FunctionDef) or container.file.is_library:
        return
    parameters = [p.arg for p in function.args.args if p.arg not in ("self", "cls")]
    if name in parameters:
        place = parameters.index(name)
        for file in source.users_files(function.name):
            for call in file.calls[function.name]:
                named = (keyword.value for keyword in call.keywords if keyword.arg == name)
                for argument in (*call.args[place : place + 1], *named):
                    if isinstance(argument, ast.Name | ast.Attribute):
                        yield from _store(argument, value)


def _condition(choice: Node, value: _Value) -> _Steps:
    """The value is a condition. A choice between plain values only passes the placeholder on."""
    if value.path or isinstance(choice, ast.Assert):
        return  # Whether a container is empty is known.
    if isinstance(choice, ast.If):
        if any(arm and isinstance(arm[-1], ast.Raise) for arm in (choice.body, choice.orelse)):
            return  # A check, like an assert: if the program continues, only one path is possible.
        targets = patterns.plain_targets([*choice.body, *choice.orelse])
        if targets is not None:
            for target in targets:
                yield from _store(target, _Value(target))
            return
    elif isinstance(choice, ast.IfExp) and patterns.is_plain([choice.body, choice.orelse]):
        yield _Value(choice)
        return
    elif isinstance(choice, ast.BoolOp):
        is_condition = choice in patterns.tests_of(choice.parent)  # type: ignore[attr-defined]
        if is_condition or patterns.is_plain(choice.values[choice.values.index(value.node) + 1 :]):
            yield value.at(choice)
            return
    elif isinstance(choice, ast.comprehension):
        whole = choice.parent  # type: ignore[attr-defined]
        if patterns.is_plain([getattr(whole, "elt", None) or whole.value]):
            yield _Value(whole, (), True)
            return
    yield _use("branch", value.node)


def _is_comprehension(position: Position) -> bool:
    return position.code.co_name in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


def _use(choice: str, node: Node) -> Use:
    name = node.file.name
    return Use(
        choice, Site(sites.display_name(name), node.lineno, sites.statement(name, node.lineno))
    )
