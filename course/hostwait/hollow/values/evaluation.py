"""Computes on the CPU what a CUDA kernel would have written, if its tensors are small."""

import cmath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from hostwait.hollow.recording.machine import OperatorCall, machine
from hostwait.hollow.torch_private import current_device, disable_modes
from hostwait.hollow.values import finite, shadow_memory, substitutes
from hostwait.hollow.values.operators import Args, Kwargs, OperatorSchema
from hostwait.tensors import tensors_in

_HALVES = (torch.float16, torch.bfloat16)


class Evaluation:
    """The values of one call: `__init__` runs before the CUDA kernel, and `finish` after it."""

    def __init__(
        self, operator: OperatorSchema, args: Args, kwargs: Kwargs, call: OperatorCall
    ) -> None:
        self.operator = operator
        self.sources = sources = operator.sources(args, kwargs)
        names = operator.written(args, kwargs)
        self.written = written = operator.tensors(names, args, kwargs) if names else []
        self.is_real = all(map(shadow_memory.has_real_values, sources))
        self.can_compute = not machine.capture and self._are_computable(sources + written)
        self.before: dict[int, Tensor] = {}
        self.early: tuple[Any, list[Tensor]] | None = None
        self.seed = 0
        self.known: bool | None = None
        if not self.can_compute:
            self.is_real = self.is_real and all(map(shadow_memory.is_small, sources))
        if not self.is_real and not machine.capture:
            self._use_what_is_known(args, call)
        if not self.can_compute:
            return
        if operator.is_random:
            self.seed = _seed(operator, args, kwargs)
        if written or operator.counts:
            with disable_modes():
                # Operators that the CUDA kernel calls may write to the same shadow memory.
                self.before = {id(tensor): _on_host(tensor).clone() for tensor in written}
                if operator.counts:
                    self.early = self._compute(args, kwargs)
            if self.early:
                machine.runtime.answer(len(tensors_in([self.early[0]])[0]))

    def _use_what_is_known(self, args: Args, call: OperatorCall) -> None:
        operator = self.operator
        if operator.name == finite.UNSCALE:
            self.written = [tensor for tensor in self.written if tensor is not args[1]]
            self.can_compute = False
        elif operator.name == "_local_scalar_dense" and _is_reading_length(call):
            self.can_compute = False  # The runtime answers with the length that was chosen.
        elif not operator.counts:
            self.known = finite.known_answer(operator, args, self.sources)
        elif (call.root or call).name != "print":
            self._choose_length(args[0], call)

    def _choose_length(self, source: Tensor, call: OperatorCall | None) -> None:
        """Chooses a result's length when it depends on a placeholder: the longest, for memory."""
        if self.can_compute and shadow_memory.is_routed(source):
            # No real job comes near the worst case here, which sends every token to every expert.
            machine.notify("guessed_shape", False)
            return
        self.can_compute = False
        constant = finite.constant_of(source) if self.operator.name == "nonzero" else None
        machine.runtime.answer(0 if constant is False else source.numel())
        if constant is None:
            machine.notify("guessed_shape", True)
        while call := call and call.outer:  # On the CPU they would get another length.
            if call.evaluation:
                call.evaluation.can_compute = False

    def _are_computable(self, tensors: list[Tensor]) -> bool:
        return all(shadow_memory.is_worth_computing(tensor, self.is_real) for tensor in tensors)

    def finish(self, args: Args, kwargs: Kwargs, result: Any) -> Any:
        """Stores the values of the outputs. Call it inside `disable_modes`."""
        results = [result] if type(result) is Tensor else tensors_in([result])
        if self.known is not None:
            finite.fill(result, self.known)
            return result
        if not self.is_real and any(map(shadow_memory.is_routed, self.sources)):
            shadow_memory.mark_routed([*self.written, *results])
        computed = self.early
        if self.can_compute and not computed and self._are_computable(results):
            computed = self._compute(args, kwargs)
        if not computed:
            self._write_placeholders(args, kwargs, results)
            return result
        answer, written = computed
        pairs: dict[int, tuple[Tensor, Tensor | None]]
        pairs = {id(t): (t, value) for t, value in zip(self.written, written, strict=True)}
        for tensor, value in _paired(result, answer):
            pairs.setdefault(id(tensor), (tensor, value))
        for tensor, value in pairs.values():
            self._store(tensor, value)
        if not isinstance(result, int | float | complex):
            return result
        return answer if self.is_real or cmath.isfinite(answer) else 0.0

    def _store(self, tensor: Tensor, value: Tensor | None) -> None:
        if value is not None and value.shape != tensor.shape:
            if self.operator.chooses_shape:
                tensor.resize_(value.shape)
                machine.drain()
            else:
                value = None  # The CPU and CUDA kernels keep different things for backward.
        is_float = value is not None and value.is_floating_point() and value.itemsize > 1
        if value is not None and is_float and not self.is_real:
            value = value.nan_to_num(0.0, torch.inf, -torch.inf)  # Zeros often give 0 / 0.
        if tensor.is_cuda:
            shadow_memory.write(tensor, value, self.is_real and value is not None)
        elif value is not None and self.operator.name == "copy_":
            tensor.copy_(value)

    def _write_placeholders(self, args: Args, kwargs: Kwargs, results: list[Tensor]) -> None:
        targets = self.written or results
        if self.written and results:
            targets = list({id(tensor): tensor for tensor in (*self.written, *results)}.values())
        for tensor in targets:
            if tensor.is_cuda:
                shadow_memory.mark_placeholder(tensor)
            elif self.operator.name == "copy_":
                shadow_memory.mark_host_placeholder(tensor)
        if fill := substitutes.NONZERO_PLACEHOLDERS.get(self.operator.name):
            fill(self.operator, args, kwargs, results)

    def _compute(self, args: Args, kwargs: Kwargs) -> tuple[Any, list[Tensor]] | None:
        """The result and the written arguments, or None if the CPU cannot compute them."""
        operator = self.operator
        function = substitutes.on_cpu(operator)
        if function is None:
            return None
        # The CPU is slow at products of half-precision numbers, and lacks some other kernels.
        for widen in (True,) if operator.name in substitutes.PRODUCTS else (False, True):
            made: dict[int, Tensor] = {}

            def convert(tensor: Tensor, widen: bool = widen, made: dict = made) -> Tensor:
                if id(tensor) not in made:
                    value = self.before.get(id(tensor))
                    value = _on_host(tensor) if value is None else value
                    made[id(tensor)] = value.float() if widen and value.dtype in _HALVES else value
                return made[id(tensor)]

            try:
                host_args = _converted(args, convert)
                host_kwargs = dict(zip(kwargs, _converted(kwargs.values(), convert), strict=True))
                with _seeded(self.seed) if operator.is_random else nullcontext():
                    answer = function(*host_args, **host_kwargs)
                return answer, [made[id(tensor)] for tensor in self.written]
            except Exception as error:
                if not isinstance(error, NotImplementedError) and "Half" not in str(error):
                    if self.is_real and function is operator.call:
                        machine.notify("kernel_failed", operator.name, error)
                    break
        return None


def _is_reading_length(call: OperatorCall) -> bool:
    outer = call.outer and call.outer.evaluation
    return bool(outer and outer.operator.counts)


def _on_host(tensor: Tensor) -> Tensor:
    return shadow_memory.read(tensor) if tensor.is_cuda else tensor


def _converted(values: Any, convert: Callable[[Tensor], Tensor]) -> list[Any]:
    converted = []
    for value in values:
        if isinstance(value, Tensor):
            value = convert(value)
        elif type(value) is list or type(value) is tuple:
            value = _converted(value, convert)
        elif type(value) is torch.device:
            value = shadow_memory.HOST
        elif type(value) is torch.Generator:
            value = None
        converted.append(value)
    return converted


def _paired(result: Any, answer: Any) -> Iterator[tuple[Tensor, Tensor | None]]:
    if isinstance(result, Tensor):
        yield result, answer if isinstance(answer, Tensor) else None
    elif isinstance(result, list | tuple):
        answers = iter(answer if isinstance(answer, list | tuple) else ())
        for part in result:
            yield from _paired(part, next(answers, None))


def _seed(operator: OperatorSchema, args: Args, kwargs: Kwargs) -> int:
    """Derives a seed from the CUDA generator, so seeding it and restoring its state both work."""
    generator = "generator" in operator.names and operator.argument("generator", args, kwargs)
    if not generator:
        if not torch.cuda.default_generators:
            return 0
        generator = torch.cuda.default_generators[current_device()]
    if generator.device.type != "cuda":
        return 0  # The CUDA kernel is about to refuse it.
    return hash((generator.initial_seed(), generator.get_offset())) % 2**32


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
