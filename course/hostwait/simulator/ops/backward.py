"""Runs each node of a backward pass on the stream of its forward, as autograd does on CUDA.

A node follows those that hand it gradients, and in the end the caller's stream follows them all.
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
from hostwait.trace.log import Stream

Streams = tuple[Stream, ...]  # The current one of each device.
_DEFAULTS = tuple((device, 0) for device in range(DEVICE_COUNT))
_MOST_CHANGES = 20_000
_HOME = "hostwait.streams"


def select(stream: Stream) -> None:
    """Makes the stream current, and remembers from which of autograd's nodes on it is."""
    selected = machine.selected
    if selected.queues[stream[0]] != stream:
        machine.expect_races(between_streams=True)  # It may be an earlier simulation's stream.
        selected.queues[stream[0]] = stream
        _remember()


def _remember() -> None:
    history, number = machine.selected.history, graph.next_number()
    if history and history[-1][0] == number:
        history.pop()
    if len(history) == _MOST_CHANGES:
        del history[: _MOST_CHANGES // 2]
    streams = tuple(machine.selected.queues)
    if streams != (history[-1][1] if history else _DEFAULTS):
        history.append((number, streams))


@contextmanager
def on_forward_streams(outputs: Iterable[Any], nodes: list[Node]) -> Iterator[None]:
    caller = tuple(machine.selected.queues)
    roots = [root.grad_fn for root in graph.tensors_in(outputs) if root.grad_fn is not None]
    homes = _homes(roots) if machine.selected.history else {}
    for leaf in filter(graph.is_leaf, nodes):
        leaf.metadata.setdefault(_HOME, homes.get(leaf, _DEFAULTS))
    used = {caller, *homes.values()}
    if len(used) == 1:
        yield
        return
    senders: defaultdict[Node, set[Streams]] = defaultdict(set, {root: {caller} for root in roots})

    reached: set[Streams] = set()

    def before(node: Node, grads: Any = None) -> None:
        reached.add(homes[node])
        _use(homes[node], after=senders.pop(node, ()))

    def after(node: Node, grads: Any, *_: Any) -> None:
        for (receiver, _number), grad in zip(node.next_functions, grads, strict=False):
            if receiver is not None and grad is not None:
                _refuse_default_stream(receiver, homes[receiver], homes[node])
                _use(homes[node], after=senders[receiver])  # This gradient is added to theirs.
                senders[receiver].add(homes[node])

    with ExitStack() as undo:
        for node in homes:
            undo.callback(node.register_prehook(partial(before, node)).remove)
            undo.callback(node.register_hook(partial(after, node)).remove)
        undo.callback(_use, caller, after=reached)
        undo.callback(setattr, machine, "guarded", machine.guarded)
        machine.guarded = next(numbers), {stream for streams in used for stream in streams}
        yield
        for node in list(senders):  # autograd.grad takes a node's gradient, and does not run it.
            before(node)


def _homes(roots: list[Node]) -> dict[Node, Streams]:
    history = machine.selected.history
    homes: dict[Node, Streams] = {}
    made = (node for node in graph.walk(roots) if not graph.is_leaf(node))
    for node in sorted(made, key=graph.number):
        changes = bisect_right(history, graph.number(node), key=itemgetter(0))
        homes[node] = history[changes - 1][1] if changes else _DEFAULTS
        # A parameter's node has no number. It was made when the parameter was first used, which
        # was in an earlier step if that step's graph is still alive.
        for leaf in filter(graph.is_leaf, graph.inputs(node)):
            homes.setdefault(leaf, leaf.metadata.get(_HOME, homes[node]))
    return homes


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
                machine.follow(stream, other)
    for stream in streams:
        select(stream)
