"""A simple check for waits: count the operators that turn a tensor into a Python number."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# A dispatch mode normally sees item and is_nonzero as _local_scalar_dense. Under inference_mode
# they are not decomposed, so it sees them under their own names.
_SCALAR_READS = {aten._local_scalar_dense.default, aten.item.default, aten.is_nonzero.default}


class ScalarReadCounter(TorchDispatchMode):
    count = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports torch._dynamo, which takes seconds.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.count += func in _SCALAR_READS
        return func(*args, **(kwargs or {}))


def count_scalar_reads() -> ScalarReadCounter:
    """Return a context manager whose `count` is the number of scalar reads in its block.

    It takes no arguments, and counts on any device. It misses copies and data-dependent shapes.

    Example:
        with hostwait.count_scalar_reads() as counter:
            torch.ones(3).sum().item()  # counter.count is now 1.
    """
    return ScalarReadCounter()
