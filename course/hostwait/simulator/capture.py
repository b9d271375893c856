"""A CUDA graph's capture: which launches it takes, what it forbids, and how to run them again.

CUDA runs no kernel while it captures. Here each operator gets a dry run, which gives its results'
shapes, and is noted with the memory that it will use in a replay.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from hostwait.simulator.dry_run import dry_run
from hostwait.simulator.machine import Allocation, machine, numbers
from hostwait.simulator.naming import HOST, index_of, unsupported
from hostwait.simulator.operators import Operator
from hostwait.simulator.private import tree_flatten, tree_map_only
from hostwait.simulator.tensor import DeviceTensor, is_pinned, unobserved, values_of
from hostwait.trace import Site, sites
from hostwait.trace.log import Kernel, Stream

_COPIES = ("_to_copy", "copy_")
_COPIES_INSIDE_A_WAIT = ("item", "print", "equal")  # These fail at the wait, not at the copy.


class Step(NamedTuple):
    """Computes on payloads. Each result goes to its output, unless it was computed in place."""

    compute: Callable[[], Any]
    outputs: list[Tensor | None]
    in_inference_mode: bool


class Capture:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.kernels: list[Kernel] = []
        self.steps: list[Step] = []
        self.spoiled_by: Site | None = None
        # Memory from before the capture, with the line that first used it. No graph keeps it alive.
        self.borrowed: dict[int, tuple[weakref.ref[Allocation], Site]] = {}
        self._first_block = next(numbers)
        self._explained = 0  # How many of the kernels have a step.

    def takes(self, stream: Stream) -> bool:
        """Every side stream of the device is taken to have joined the capture."""
        return stream[0] == self.stream[0] and stream[1] != 0

    def launched(self, kernel: Kernel) -> None:
        if self.spoiled_by is not None:
            raise self.spoiled()
        pageable = kernel.is_copy and not (kernel.reads and kernel.writes)  # It has no region.
        if pageable and kernel.op not in _COPIES_INSIDE_A_WAIT:
            raise RuntimeError(
                "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the "
                "CPU tensor is pinned. Please use tensor.pin_memory() or allocate the tensor with "
                "pin_memory=True."
            )
        self.kernels.append(kernel)

    def forbid(self, what: str = "operation not permitted when stream is capturing") -> NoReturn:
        self.spoiled_by = self.spoiled_by or sites.here()
        raise torch.AcceleratorError(f"CUDA error: {what}")

    def spoiled(self) -> Exception:
        site = self.spoiled_by or Site()
        return torch.AcceleratorError(
            "CUDA error: operation failed due to a previous error during capture\n"
            f"The simulator saw that error at line {site.line}: {site.source}"
        )

    def run(
        self, runner: Callable[..., Any], operator: Operator, args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        """Runs an operator. If its stream is being captured, it only becomes a step."""
        inputs = _tensors((args, kwargs))
        devices = {x._index for x in inputs if isinstance(x, DeviceTensor)}
        devices.add(index_of(kwargs.get("device")))
        is_captured = any(self.takes(s) for s in machine.selected.queues if s[0] in devices)
        if operator.is_composite or not (operator.launches and is_captured):
            return runner(operator, args, kwargs)
        self._require_steps()
        bound = operator.bind(args, kwargs)
        written = _tensors([bound[name] for _, name in operator.written])
        payloads = {id(x._payload) for x in inputs if isinstance(x, DeviceTensor)}
        dry = copy.copy(operator)
        dry.call = partial(dry_run, operator, payloads | set(map(id, written)))
        result = runner(dry, args, kwargs)
        if len(self.kernels) > self._explained:
            freeze = partial(_frozen, by_address=operator.name in _COPIES)
            with unobserved():
                args, options = tree_map_only(Tensor, freeze, (args, dict(kwargs)))
            if options.get("device") is not None:
                options.update(device=HOST, pin_memory=None)
            outputs = [None if any(x is y for y in written) else x for x in _tensors(result)]
            self.add(partial(operator.call, *args, **options), inputs, outputs)
        return result

    def add(
        self, compute: Callable[[], Any], inputs: Iterable[Tensor], outputs: Sequence[Tensor | None]
    ) -> None:
        """Says how to compute what was just launched, if that was captured."""
        if len(self.kernels) == self._explained:
            return
        self._explained = len(self.kernels)
        for tensor in inputs:
            if isinstance(tensor, DeviceTensor) and tensor._allocation.block < self._first_block:
                use = weakref.ref(tensor._allocation), self.kernels[-1].site
                self.borrowed.setdefault(tensor._allocation.block, use)
        with unobserved():
            places = [x if x is None else values_of(x).detach() for x in outputs]
        self.steps.append(Step(compute, places, torch.is_inference_mode_enabled()))

    def end(self) -> None:
        """New memory holds nothing until a replay: NaN, or else zero."""
        with unobserved(), torch.inference_mode():
            for output in (x for step in self.steps for x in step.outputs if x is not None):
                output.fill_(torch.nan if output.is_floating_point() else 0)
        if self.spoiled_by is not None:
            raise self.spoiled()
        self._require_steps()

    def compute(self) -> None:
        for compute, outputs, in_inference_mode in self.steps:
            with torch.inference_mode(in_inference_mode), torch.no_grad(), unobserved():
                for output, values in zip(outputs, _tensors(compute()), strict=True):
                    if output is not None:
                        output.copy_(values)

    def _require_steps(self) -> None:
        if self.spoiled_by is None:
            for kernel in self.kernels[self._explained :]:
                if kernel.writes:
                    raise unsupported(f"capturing this kind of {kernel.op} in a CUDA graph")
        self._explained = len(self.kernels)


def also_on_replay(
    compute: Callable[[], Any], inputs: Iterable[Tensor], outputs: Sequence[Tensor | None]
) -> None:
    """For a launch that is no single operator. `compute` must use payloads alone."""
    if machine.capture is not None:
        machine.capture.add(compute, inputs, outputs)


def is_captured(device: int) -> bool:
    """Whether a launch on the device would now go into a graph, and not run."""
    return machine.is_capturing(machine.selected.queues[device])


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(values)[0] if isinstance(leaf, Tensor)]


def _frozen(tensor: Tensor, by_address: bool) -> Tensor:
    """A kernel gets a device tensor's address and shape, but a host scalar's value."""
    if isinstance(tensor, DeviceTensor) or (by_address and is_pinned(tensor)):
        return values_of(tensor).detach()
    return tensor.detach().clone()
