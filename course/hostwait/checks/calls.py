"""One recorded call of a learner's function, and what a test can require of it."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from hostwait import simulator
from hostwait.checks import gradients
from hostwait.checks.inputs import Inputs, walk
from hostwait.checks.messages import limits, races, waits
from hostwait.checks.testing import failure, running
from hostwait.checks.values import ValueComparison
from hostwait.recording import record
from hostwait.render.timeline.memory import Budget, MemoryPicture


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Call":
    """Call `function` on an idle device, and record what it does."""
    return Call(function, args, kwargs)


class Call:
    """Holds the call's `result` and `trace`. Each method raises `CheckFailed` or returns None."""

    def __init__(self, function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> None:
        name = getattr(function, "__qualname__", "<")
        self._name = running().exercise if "<" in name else name
        test = running()
        self._inputs = test.latest = Inputs(_by_name(function, args, kwargs))
        if simulator.active():
            simulator.settle()
        with record() as self.trace:
            gpus = range(torch.cuda.device_count())
            self._in_use = {gpu: torch.cuda.memory_allocated(gpu) for gpu in gpus}
            before = _settings()
            self.result = function(*args, **kwargs)
            changed = [name for name, value in _settings().items() if value != before[name]]
        if changed:
            raise failure(
                f"{self._name} left torch's {changed[0]} changed for the rest of the program.",
                reason="global-state",
                mistake=f"left torch's {changed[0]} changed",
                hint="A with block puts a setting back, even after an error.",
            )
        if race := races.found_in(self._name, self.trace, (self.result, self._inputs.arguments)):
            self.show()
            raise race
        if test.variation.training is not None and (module := self._inputs.changed_mode()):
            raise failure(
                f"{self._name} changed its input: {module} is now in the other mode.",
                reason="changed-input",
                mistake="changed a module's mode",
                hint="eval() and train() change a module for whoever uses it next.",
            )
        if test.results is not None and (test.variation.again or not test.variation.words):
            if any(earlier.change() for earlier in test.results):
                raise failure(
                    f"A result that {self._name} returned earlier has since been overwritten.",
                    reason="overwritten",
                    mistake="returned a tensor that it later overwrote",
                    hint="The caller may keep a result. Return no tensor that you write to later.",
                )
            test.results.append(Inputs({"result": self.result}))

    def returns(self, expected: object, *, atol: float | None = None, hint: str = "") -> None:
        """The result is safe to read, and matches in type, device, shape, dtype and value."""
        if early := races.not_arrived(self._name, self.trace, self.result):
            self.show()
            raise early
        ValueComparison(self._name, atol, hint).check(self.result, expected, "the result")

    def waits(self, *, at_most: int, hint: str = "") -> None:
        """The host is known to have waited no more often than this. Shows the timeline."""
        objection = waits.objection(self._name, self.trace, at_most, hint, self._inputs.on_device)
        if objection or running().picture is None:
            self.show()
        if objection:
            raise objection

    def launches(self, *, at_most: int, hint: str = "") -> None:
        """The host launched no more kernels and copies than this."""
        launches = self.trace.launches
        if len(launches) > at_most:
            self.show()
            raise limits.too_many_launches(self._name, launches, at_most, hint)

    def peak_memory(self, *, at_most: int, hint: str = "") -> None:
        """Device memory in use never rose by more bytes than this above where it started.

        A failure shows the memory over time.
        """
        peaks = self.trace.peak_bytes.items()
        rise, gpu = max(((peak - self._in_use.get(n, 0), n) for n, peak in peaks), default=(0, 0))
        if rise > at_most:
            running().picture = MemoryPicture({"": self.trace}, Budget(gpu, at_most))
            raise limits.too_much_memory(self._name, rise, at_most, hint)

    def takes(self, *, at_most_ms: float, hint: str = "") -> None:
        """The host and the device had both finished in this simulated time. Shows the timeline."""
        passed = self.trace.total_ms <= at_most_ms
        if not passed or running().picture is None:
            self.show()
        if not passed:
            self.trace.limit_ns = round(at_most_ms * 10**6)
            raise limits.too_slow(self._name, self.trace.total_ms, at_most_ms, hint)

    def is_detached(self) -> None:
        """No tensor in the result is attached to a graph."""
        for path, value in walk("result", self.result):
            if isinstance(value, torch.Tensor) and value.requires_grad:
                raise failure(
                    f"{self._name}: the {path} is still attached to the graph.",
                    reason="attached",
                    mistake="kept the graph",
                    hint="Whoever keeps this tensor keeps every graph that it was computed from.",
                )

    def has_gradient(
        self,
        tensor: torch.Tensor,
        expected: torch.Tensor,
        *,
        atol: float | None = None,
        hint: str = "",
    ) -> None:
        """The gradient of the result's sum with respect to `tensor` is `expected`."""
        name = next((path for path, part in self._inputs.parts if part is tensor), "the weights")
        gradients.check_sum(self._name, self.result, name, tensor, expected, atol, hint)

    def has_gradients_of(self, expected: torch.Tensor, *, hint: str = "") -> None:
        """Each input that requires grad gets the same gradient from the result as from `expected`.

        `expected` is the right result, computed from the same input tensors.
        """
        inputs = {
            path: part
            for path, part in self._inputs.parts
            if isinstance(part, torch.Tensor) and part.requires_grad
        }
        gradients.check_all(self._name, self.result, expected, inputs, hint)

    def updates_in_place(self, *updated: object) -> None:
        """The tensors in these inputs keep their memory, and every other input is as it was."""
        parts = (part for _, part in walk("", updated))
        ids = {id(part) for part in parts if isinstance(part, torch.Tensor)}
        if not ids or not ids <= self._inputs.copies.keys():
            raise ValueError("updates_in_place needs tensors that were inputs of the call.")
        if change := self._inputs.not_in_place(ids):
            raise failure(
                f"{self._name} did not update its input in place: {change}.",
                reason="not-in-place",
                mistake="did not update its input in place",
                hint="Write the new values into the old memory, under torch.no_grad(). After an "
                "assignment to .data, a view of the tensor still has the old values.",
            )
        self._require_no_change(ids)

    def leaves_inputs_unchanged(self) -> None:
        """Every tensor, array, list, dict and module that went in is as it was."""
        self._require_no_change(ignored=set())

    def _require_no_change(self, ignored: set[int]) -> None:
        if change := self._inputs.change(ignored):
            raise failure(
                f"{self._name} changed its input: {change}.",
                reason="changed-input",
                mistake="changed its input",
                hint="Look for a step that works in place, such as +=, .pop() or a method "
                "that ends in _.\nA view or a detached tensor shares its memory with the original.",
            )

    def show(self) -> None:
        """Make this call's timeline the picture that a visible test displays."""
        running().picture = self.trace


def _settings() -> dict[str, object]:
    return {
        "grad mode": torch.is_grad_enabled(),
        "autocast setting": (torch.is_autocast_enabled("cuda"), torch.is_autocast_enabled("cpu")),
        "default dtype": torch.get_default_dtype(),
        "default device": torch.get_default_device(),
        "current GPU": torch.cuda.current_device(),
        "current stream": torch.cuda.current_stream(),
    }


def _by_name(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        return inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return {f"argument {number}": value for number, value in enumerate(args, 1)} | kwargs
