"""Gives wrong answers to every check, to verify that each check still rejects them.

The expected outcomes are not stored here. The grader gets them from a clean process.
"""

from collections.abc import Callable
from typing import Any

import torch

import hostwait
from hostwait import checks
from hostwait.checks.testing import running

# For each dtype, an error that is slightly above its tolerance.
_NEAR_MISSES = {torch.float16: 0.01, torch.bfloat16: 0.06, torch.float32: 3e-4, torch.float64: 3e-9}


def _wrong_answer(x: torch.Tensor, log: list[float]) -> torch.Tensor:
    """An answer that makes every mistake that the checks look for."""
    hostwait.host_work(2)
    hostwait.device_work(4)
    log.append(x.item())
    x.cpu()
    x.nonzero()
    torch.tensor(1.0, device="cuda")
    torch.cuda.synchronize()
    return x * 2


def _rebind(x: torch.Tensor) -> None:
    x.data = x + 1


def run_self_test() -> list[str]:
    """Run each check on a wrong answer, and return a line of text for each outcome."""
    outcomes: list[str] = []

    def attempt(name: str, check: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        try:
            check(*args, **kwargs)
            outcomes.append(f"{name} passed")
        except checks.CheckFailed as failed:
            outcomes.append(f"{name} failed: {failed.reason}")

    def body() -> None:
        x = torch.ones((), device="cuda", requires_grad=True)
        call = checks.call(_wrong_answer, x, [])
        trace, one = call.trace, torch.ones(())
        kinds = [wait.kind.name for wait in trace.waits]
        outcomes.append(f"the trace: {kinds}, {len(trace.launches)} launches")
        times = (trace.total_ms, trace.host_ms, trace.blocked_ms, trace.idle_ms)
        outcomes.append(f"the trace's times: {[round(each) for each in times]}")
        attempt("returns", call.returns, x)
        attempt("waits", call.waits, at_most=len(kinds) - 1)
        attempt("launches", call.launches, at_most=0)
        attempt("takes", call.takes, at_most_ms=5)
        attempt("peak_memory", call.peak_memory, at_most=0)
        attempt("is_detached", call.is_detached)
        attempt("has_gradient", call.has_gradient, x, one)
        attempt("has_gradients_of", call.has_gradients_of, x * 3)
        attempt("updates_in_place", call.updates_in_place, x)
        attempt("leaves_inputs_unchanged", call.leaves_inputs_unchanged)
        attempt("returns", call.returns, x.double())
        attempt(
            "leaves_inputs_unchanged", checks.call(torch.neg_, one.clone()).leaves_inputs_unchanged
        )
        rebound = one.clone()
        attempt("updates_in_place", checks.call(_rebind, rebound).updates_in_place, rebound)
        pairs: list[tuple[object, object]] = [(x, one), (one[None], one), (1.0, one), (1.001, 1.0)]
        pairs += [(1, 2), ([1], [2]), ({"a": 1}, {"a": 2}), (one.long(), one.long() + 1)]
        pairs += [((one.to(dtype) + by), one.to(dtype)) for dtype, by in _NEAR_MISSES.items()]
        for actual, expected in pairs:
            attempt("equal", checks.equal, actual, expected, "the result")
        with hostwait.count_scalar_reads() as counter:
            outcomes.append(f"tensors: {float(one), int(one), bool(one == 2), (one > 2).tolist()}")
        outcomes.append(f"count_scalar_reads: {counter.count}")
        running().picture = None
        checks.require(False, "is wrong")

    attempt("test", checks.test("dummy"), body)
    return outcomes
