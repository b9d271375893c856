"""Runs each node of a backward pass on the stream of its forward, as autograd does on CUDA.

A node's stream waits for the streams that produce its gradients. At the end, the caller's stream
waits for all of them.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

from hostwait.simulator.core.machine import DEVICE_COUNT, machine, numbers
from hostwait.simulator.findings import graph
from hostwait.simulator.findings.graph import Node
from hostwait.tensors import tensors_in
from hostwait.trace.log import Stream

Streams = tuple[Stream, ...]  # The current one of each device.
_DEFAULTS = tuple((device, 0) for device in range(DEVICE_COUNT))
_MAX_CHANGES = 20_000
_STREAMS_KEY = "hostwait.streams"


def select(stream: Stream) -> None:
    """Makes the stream current, and records that autograd's next nodes are created on it."""
    selected = machine.selected
    if selected.queues[stream[0]] != stream:
        machine.start_race_finder(between_streams=True)  # It may be an earlier simulation's stream.
        selected.queues[stream[0]] = stream
        _remember()


def _remember() -> None:
    history, number = machine.selected.history, graph.next_number()
    if history and history[-1][0] == number:
        history.pop()
    if len(history) == _MAX_CHANGES:
        del history[: _MAX_CHANGES // 2]
    streams = tuple(machine.selected.queues)
    if streams != (history[-1][1] if history else _DEFAULTS):
        history.append((number, streams))


@contextmanager
def on_forward_streams(outputs: Iterable[Any], nodes: list[Node]) -> Iterator[None]:
    caller = tuple(machine.selected.queues)
    roots = [root.grad_fn for root in tensors_in(outputs) if root.grad_fn is not None]
    forward_streams = _forward_streams(roots) if machine.selected.history else {}
    for leaf in filter(graph.is_leaf, nodes):
        leaf.metadata.setdefault(_STREAMS_KEY, forward_streams.get(leaf, _DEFAULTS))
    used = {caller, *forward_streams.values()}
    if len(used) == 1:
        yield
        return
    senders: defaultdict[Node, set[Streams]] = defaultdict(set, {root: {caller} for root in roots})

    reached: set[Streams] = set()

    def before(node: Node, grads: Any = None) -> None:
        reached.add(forward_streams[node])
        _use(forward_streams[node], after=senders.pop(node, ()))

    def after(node: Node, grads: Any, *_: Any) -> None:
        for (receiver, _number), grad in zip(node.next_functions, grads, strict=False):
            if receiver is not None and grad is not None:
                _refuse_default_stream(receiver, forward_streams[receiver], forward_streams[node])
                # This gradient is added to those of the earlier senders.
                _use(forward_streams[node], after=senders[receiver])
                senders[receiver].add(forward_streams[node])

    with ExitStack() as undo:
        for node in forward_streams:
            undo.callback(node.register_prehook(partial(before, node)).remove)
            undo.callback(node.register_hook(partial(after, node)).remove)
        undo.callback(_use, caller, after=reached)
        undo.callback(setattr, machine, "backward_streams", machine.backward_streams)
        machine.backward_streams = next(numbers), {stream for streams in used for stream in streams}
        yield
        for node in list(senders):  # autograd.grad takes a node's gradient, and does not run it.
            before(node)


def _forward_streams(roots: list[Node]) -> dict[Node, Streams]:
    history = machine.selected.history
    forward_streams: dict[Node, Streams] = {}
    made = (node for node in graph.walk(roots) if not graph.is_leaf(node))
    for node in sorted(made, key=graph.number):
        changes = bisect_right(history, graph.number(node), key=itemgetter(0))
        forward_streams[node] = history[changes - 1][1] if changes else _DEFAULTS
        # A parameter's node has no number. It was made when the parameter was first used, which
        # was in an earlier step if that step's graph is still alive.
        for leaf in filter(graph.is_leaf, graph.inputs(node)):
            forward_streams.setdefault(leaf, leaf.metadata.get(_STREAMS_KEY, forward_streams[node]))
    return forward_streams


def _refuse_default_stream(receiver: Node, streams: Streams, senders: Streams) -> None:
    for stream, sender in zip(streams, senders, strict=True):
        if stream in _DEFAULTS and machine.is_capturing(sender):
            raise RuntimeError(
                f"During CUDA graph capture, autograd node '{receiver.name()}' has a stale "
                "reference to the default stream (stream 0) from warmup. Warm up on a side "
                "stream, or delete the earlier loss and outputs before the capture."
            )


def _use(streams: Streams, after: Iterable[Streams]) -> None:
    for others in sorted(after):
        for stream, other in zip(streams, others, strict=True):
            if stream != other:
                machine.stream_wait_stream(stream, other)
    for stream in streams:
        select(stream)
