"""How long things take on the simulated machine, in microseconds.

The host's figures are medians from profiler traces recorded on real GPUs. The rates are round
figures for a mid-range data-centre card. docs/simulator.md says what they leave out.
"""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

DISPATCH = 6.0  # The time in Python and the dispatcher, for any operator.
LAUNCH = 6.0  # Handing one kernel to the driver.
KERNEL = 2.0  # The shortest kernel.
WAKE = 12.0  # From the end of the awaited work until the host runs again.
POLL = 1.0  # Recording or querying an event.
COLLECTIVE = 25.0  # The shortest collective, once every rank has reached it.
QUEUE_LENGTH = 1024  # With this many launches pending, the next one stalls the host.

DEVICE_BYTES = 1e6  # Per microsecond: 1 TB/s.
LINK_BYTES = 2e4  # Between host and device: 20 GB/s.
NETWORK_BYTES = 1e4  # Between ranks: 10 GB/s.
HOST_BYTES = 1e4  # 10 GB/s.
FLOPS_BY_ITEM_SIZE = {1: 2e8, 2: 1e8, 4: 2e7, 8: 1e7, 16: 2.5e6}  # 20 TFLOP/s in float32.

Flops = Callable[[Sequence[Any], Any], int]


def round_time(duration: float) -> float:
    """Rounds to 0.25 µs. Such floats add exactly, so a trace does not depend on its start time."""
    return round(duration * 4) / 4


def from_ms(ms: float, function: str) -> float:
    """Checks a duration that a user passed to `hostwait.<function>`, and converts it."""
    if not 0 <= ms < inf:
        raise ValueError(f"hostwait.{function} needs a time of 0 ms or more, but got {ms}.")
    return round_time(float(ms) * 1000)


def kernel_time(moved_bytes: int, flops: int = 0, item_size: int = 4) -> float:
    """A kernel is bound by memory or by arithmetic, whichever takes longer."""
    moving, computing = moved_bytes / DEVICE_BYTES, flops / FLOPS_BY_ITEM_SIZE[item_size]
    return round_time(max(moving, computing)) if moving > KERNEL or computing > KERNEL else KERNEL


def transfer_time(moved_bytes: int) -> float:
    return round_time(max(KERNEL, moved_bytes / LINK_BYTES))


def _matmul(left: int) -> Flops:
    return lambda args, out: 2 * out.numel() * args[left].shape[-1]


def _convolution_flops(source: Any, weight: Any, result: Any, transposed: bool) -> int:
    return 2 * (source if transposed else result).numel() * prod(weight.shape[1:])


def _convolution(args: Sequence[Any], out: Any) -> int:
    return _convolution_flops(args[0], args[1], out, args[6])


def _convolution_backward(args: Sequence[Any], out: Any) -> int:
    return sum(args[10][:2]) * _convolution_flops(args[1], args[2], args[0], args[7])


def _attention(query: int, products: int) -> Flops:
    return lambda args, out: 2 * products * args[query].numel() * args[query + 1].shape[-2]


FLOPS: dict[str, Flops] = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "_int_mm"], _matmul(0)),
    **dict.fromkeys(["addmm", "addmm_", "baddbmm", "baddbmm_", "addmv", "addmv_"], _matmul(1)),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_scaled_dot_product_flash_attention_for_cpu": _attention(0, products=2),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention(1, products=5),
}
