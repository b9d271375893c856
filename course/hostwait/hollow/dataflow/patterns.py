"""Recognizes conditions, tests for NaN and sizes in a syntax tree."""

import ast
import re
from collections.abc import Iterable

from hostwait.hollow.dataflow import names
from hostwait.hollow.dataflow.source import COMPREHENSIONS, FUNCTIONS, Node, name_of

ANY = ...  # As a key, it stands for any element of a container.
_INFINITY = re.compile(
    r"""[(\[{]?(-?(float\(['"][-+]?inf\w*['"]\)|(\w+\.)?inf)(, )?)+[)\]}]?""", re.I
)


def tests_of(node: Node) -> list[Node]:
    """The conditions of a statement or an expression, or the node itself if it has none."""
    if isinstance(node, ast.BoolOp):
        return node.values[:-1]
    if isinstance(node, COMPREHENSIONS):
        return [test for generator in node.generators for test in generator.ifs] or [node]
    test = getattr(node, "test", None) or getattr(node, "subject", None)
    return getattr(node, "ifs", None) or [test or getattr(node, "guard", None) or node]


def plain_targets(statements: list[Node]) -> list[Node] | None:
    """What the statements assign, if all they do is keep a value or count, as in `best = loss`."""
    targets = []
    for statement in statements:
        kept = getattr(statement, "value", None)
        if isinstance(statement, ast.Assign) and isinstance(kept, ast.Name | ast.Constant):
            targets += statement.targets
        elif isinstance(statement, ast.AugAssign) and isinstance(kept, ast.Constant):
            targets.append(statement.target)
        elif not isinstance(statement, ast.Pass):
            return None
    # Another object's attribute may be a flag that a library acts on.
    owners = (name_of(target.value) for target in targets if isinstance(target, ast.Attribute))
    return targets if is_plain(targets) and set(owners) <= {"self"} else None


def is_plain(expressions: Iterable[Node]) -> bool:
    """Whether they can neither wait nor call anything."""
    parts = (part for expression in expressions for part in ast.walk(expression))
    return not any(isinstance(part, ast.Call | ast.Subscript | ast.MatMult) for part in parts)


def has_a_known_answer(comparison: Node, operand: Node, is_container: bool) -> bool:
    if len(comparison.ops) > 1:
        return False
    operator, left, right = comparison.ops[0], comparison.left, comparison.comparators[0]
    if isinstance(operator, ast.In | ast.NotIn) and operand is right:
        return is_container and isinstance(key_of(left), str)  # A key of a dictionary.
    if isinstance(operator, ast.Is | ast.IsNot):
        return not isinstance(key_of(right), bool)
    texts = ast.unparse(left), ast.unparse(right)  # The tests for NaN and for infinity.
    return texts[0] == texts[1] or any(map(_INFINITY.fullmatch, texts))


def is_a_size(call: Node, place: int | None, keyword: str | None) -> bool:
    name = name_of(call.func)
    if name in names.SIZE_COMES_FIRST:
        return place == 0
    if name in names.RESHAPERS:
        is_function = name_of(getattr(call.func, "value", call.func)) in names.MODULES | {name}
        return not (is_function and place == 0) and keyword != "value"
    return name in names.FACTORIES or keyword == "size"


def takes_a_size(node: Node) -> bool:
    if isinstance(node, ast.Subscript):
        return any(isinstance(part, ast.Slice) for part in ast.walk(node.slice))
    sized = names.FACTORIES | names.RESHAPERS | {"range", "one_hot"}
    return isinstance(node, ast.Call) and name_of(node.func) in sized


def key_of(node: Node) -> object:
    return node.value if isinstance(node, ast.Constant) else ANY


def function_of(node: Node) -> Node:
    scope = node.scope
    while scope.parent and not isinstance(scope, FUNCTIONS):
        scope = scope.scope
    return scope
