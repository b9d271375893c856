"""Finds the line that keeps the autograd graphs of finished steps alive."""

import dis
import weakref
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch

from hostwait.simulator.findings import graph
from hostwait.simulator.findings.graph import Node
from hostwait.tensors import tensors_in
from hostwait.trace import sites
from hostwait.trace.records import Site


class Results:
    """The live tensors that have a graph, each with the line that last computed or changed it."""

    def __init__(self) -> None:
        # By id, oldest first. The node's number shows whether a later call changed the tensor.
        self._made: dict[int, tuple[weakref.ref, int, Site]] = {}

    def add(self, result: Any) -> None:
        for tensor in tensors_in([result]):
            if (node := graph.node_of(tensor)) is not None:
                self._add(tensor, graph.number(node))

    def _add(self, tensor: torch.Tensor, number: int) -> None:
        made, key = self._made, id(tensor)
        if key not in made or made[key][1] != number:
            made.pop(key, None)
            made[key] = weakref.ref(tensor, lambda _: made.pop(key, None)), number, sites.here()

    def find_holder(self, step_of: Callable[[Node], Hashable | None]) -> tuple[int, Site | None]:
        """Finds the oldest result that holds the graphs of several steps, or else of one step.

        Returns the number of steps that it holds (0, 1, or 2 for two or more) and its line.
        """
        steps: dict[Node, set[Hashable]] = {}
        best: tuple[int, Site | None] = 0, None
        for reference, _, site in list(self._made.values()):
            tensor = reference()
            if tensor is None or (root := graph.node_of(tensor)) is None:
                continue
            new = graph.walk([root], lambda node: node not in steps)
            # A node is made after its inputs. A parameter's has no number, and none is needed.
            for node in sorted(set(new).difference(steps), key=graph.number):
                behind = (steps.get(source, ()) for source in graph.inputs(node))
                steps[node] = set(list({step_of(node)}.union(*behind) - {None})[:2])
            if len(steps[root]) > best[0]:
                best = len(steps[root]), site
        return best


def appending_line(frame: FrameType | None) -> Site | None:
    """Finds a line `something.append(name)` whose `name` has a graph. It calls no operator."""
    if frame is None:
        return None
    code = list(dis.get_instructions(frame.f_code))
    for method, argument, call in zip(code, code[1:], code[2:], strict=False):
        if method.argval == "append" and "CALL" in call.opname and argument.positions:
            value = frame.f_locals.get(argument.argval)
            if isinstance(value, torch.Tensor) and value.grad_fn and argument.positions.lineno:
                return sites.at(frame.f_code, argument.positions.lineno)
    return None
