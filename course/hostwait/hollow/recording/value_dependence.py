"""Collects the places where a run depended on values that only a GPU would have."""

from collections.abc import Iterator

import torch

from hostwait.hollow import dataflow, torch_private
from hostwait.hollow.recording import notes, user_lines
from hostwait.hollow.recording.machine import OperatorCall
from hostwait.trace import sites
from hostwait.trace.records import Frame, Objection, Reason, Site
from hostwait.trace.verdict import accepts

_MAX_REPORTED = 3  # For each reason.
# These return a value to Python. Any other operator uses what it reads internally.
_RETURN_A_VALUE = ("_local_scalar_dense", "copy_", "equal")


class ValueDependence:
    def __init__(self) -> None:
        self._reads: dict[tuple[tuple[dataflow.Position, ...], bool], None] = {}
        self._shapes: dict[tuple[Site, Frame | None], bool] = {}

    def read(self, call: OperatorCall | None) -> None:
        """The host is reading a placeholder, in `call` if an operator does it."""
        root = call and (call.root or call)
        evaluation = root and root.evaluation
        if root is None or root.name in _RETURN_A_VALUE:
            is_mask = bool(evaluation) and evaluation.sources[0].dtype is torch.bool  # type: ignore[union-attr]
            self._reads[dataflow.stack_of(sites.frames()), is_mask] = None
        elif evaluation and evaluation.operator.chooses_shape and not _reads_length(call):
            self.shape(is_worst_case=False)

    def shape(self, is_worst_case: bool) -> None:
        site, path = user_lines.here()
        is_accepted = accepts(site.source) or any(accepts(frame.source) for frame in path)
        # A backward pass repeats the choices of its forward pass.
        if not is_accepted and not torch_private.is_in_backward():
            place = user_lines.with_origin()
            self._shapes[place] = is_worst_case and self._shapes.get(place, True)

    def objections(self) -> Iterator[Objection]:
        uses = dict.fromkeys(filter(None, (dataflow.first_use(*read) for read in self._reads)))
        unknown = [(notes.chose(use.choice, use.site), use.site) for use in uses]
        bounded = []
        for (site, inner), is_worst_case in self._shapes.items():
            if is_worst_case:
                bounded.append((notes.worst_case(site, inner), site))
            else:
                unknown.append((notes.chose("shape", site, inner), site))
        for reason, found in ((Reason.PLACEHOLDER, unknown), (Reason.WORST_CASE, bounded)):
            yield from (Objection(reason, *each) for each in found[:_MAX_REPORTED])


def _reads_length(call: OperatorCall | None) -> bool:
    """Whether it reads back a length, which its evaluation has already reported."""
    while call and not (call.evaluation and call.evaluation.operator.counts):
        call = call.outer
    return call is not None
