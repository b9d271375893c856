"""Helpers that walk autograd's graph and read its nodes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from hostwait.simulator import torch_private

Node = Any  # torch.autograd.graph.Node leaves out most of what real nodes have.


def next_number() -> int:
    """Autograd numbers nodes as it makes them. This is the number of the next one."""
    return torch_private.get_sequence_nr()


def number(node: Node) -> int:
    return node._sequence_nr()


def in_backward() -> bool:
    return torch_private.current_graph_task_id() != -1


def node_of(tensor: torch.Tensor) -> Node:
    try:
        return tensor.grad_fn
    except RuntimeError:  # Autograd raises for some views that were modified in place.
        return None


def inputs(node: Node) -> list[Node]:
    return [source for source, _ in node.next_functions if source is not None]


def is_leaf(node: Node) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def walk(
    roots: Iterable[Node], enter: Callable[[Node], bool] = lambda node: True
) -> Iterator[Node]:
    """Each node that can be reached through nodes that `enter` accepts, once."""
    stack = list(roots)
    seen = set(stack)
    while stack:
        node = stack.pop()
        goes_on = enter(node)
        yield node
        if goes_on:
            for source in inputs(node):
                if source not in seen:
                    seen.add(source)
                    stack.append(source)


def nearby(root: Node, depth: int) -> list[Node]:
    """The root, and what is at most `depth` steps behind it."""
    found = layer = [root]
    for _ in range(depth):
        layer = [source for node in layer for source in inputs(node)]
        found = found + layer
    return found
