"""Detects mistakes that raise no error on a GPU. Start with `FindingDetector`, below."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hostwait.simulator.findings import graph
from hostwait.simulator.findings.data import DataUse
from hostwait.simulator.findings.retention import Retention, has_run
from hostwait.simulator.torch_private import DisableTorchFunction
from hostwait.tensors import tensors_in
from hostwait.trace.trace import Trace


class FindingDetector:
    def __init__(self) -> None:
        self.data = DataUse()
        self.retention = Retention()

    @contextmanager
    def isolated(self) -> Iterator[None]:
        outer = self.data, self.retention
        self.data, self.retention = DataUse(), Retention()
        try:
            yield
        finally:
            self.data, self.retention = outer

    def before_backward(self, outputs: Any, ends_step: bool) -> list[graph.Node]:
        """Checks the graph of a backward pass, and returns the nodes that are about to run."""
        roots = tensors_in([outputs])
        starts = [root.grad_fn for root in roots if root.grad_fn is not None]
        # Stop at nodes that have already run, or a graph that keeps growing takes quadratic time.
        nodes = list(graph.walk(starts, lambda node: not has_run(node)))
        self.data.differentiated(roots, nodes)
        self.retention.differentiated(nodes)
        if ends_step and not graph.in_backward():
            self.retention.stepped(nodes)
        return nodes

    def forget_steps(self) -> None:
        """Forgets earlier steps, so that they cause no findings in the next recording."""
        self.data.forget_steps()
        self.retention = Retention()

    def conclude(self, trace: Trace) -> None:
        """Reports what only the end of a recording can show."""
        with DisableTorchFunction():
            self.data.conclude(trace)
            self.retention.conclude(trace)


detector = FindingDetector()
