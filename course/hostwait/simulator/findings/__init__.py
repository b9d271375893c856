"""Faults that raise no error on a GPU. The function mode tells `detector` what the program does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hostwait.simulator.findings import graph
from hostwait.simulator.findings.data import DataUse
from hostwait.simulator.findings.retention import Retention, is_spent
from hostwait.simulator.torch_private import DisableTorchFunction
from hostwait.trace.trace import Trace


class FindingDetector:
    def __init__(self) -> None:
        self.data = DataUse()
        self.retention = Retention()

    @contextmanager
    def afresh(self) -> Iterator[None]:
        outer = self.data, self.retention
        self.data, self.retention = DataUse(), Retention()
        try:
            yield
        finally:
            self.data, self.retention = outer

    def before_backward(self, outputs: Any, ends_step: bool) -> list[graph.Node]:
        """Returns the nodes that are about to run."""
        roots = list(graph.tensors_in([outputs]))
        starts = [root.grad_fn for root in roots if root.grad_fn is not None]
        # Stopping at spent nodes keeps a loop linear even when its graph grows without end.
        nodes = list(graph.walk(starts, lambda node: not is_spent(node)))
        self.data.differentiated(roots, nodes)
        self.retention.differentiated(nodes)
        if ends_step and not graph.in_backward():
            self.retention.stepped(nodes)
        return nodes

    def forget_steps(self) -> None:
        """What an earlier run did is not held against the next."""
        self.data.forget_steps()
        self.retention = Retention()

    def conclude(self, trace: Trace) -> None:
        """Reports what only the end of a recording can show."""
        with DisableTorchFunction():
            self.data.conclude(trace)
            self.retention.conclude(trace)


detector = FindingDetector()
