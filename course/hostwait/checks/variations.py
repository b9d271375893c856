"""The ways in which hidden tests vary their inputs. Each differs from plain inputs in one respect.

An answer meets a variation only after it has passed on plain inputs, so that one respect is the
cause of a failure, and its hint is true.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from hostwait.simulator import host_copy
from hostwait.simulator.core.tensor import unobserved

_Module = TypeVar("_Module", bound=torch.nn.Module)


@dataclass(frozen=True)
class Variation:
    """What a test with `vary=` is handed, to build its inputs from."""

    words: str = ""  # They follow "It fails with".
    hint: str = ""
    device: str = "cuda:0"
    dtype: torch.dtype = torch.float32
    requires_grad: bool = False
    scale: float = 1.0
    extreme: float | None = None  # An infinity or NaN, for the test to put where it belongs.
    training: bool | None = None  # The mode of the modules. If set, a call must leave it so.
    ties: bool = False
    uneven: bool = False
    strided: bool = False
    again: bool = False  # No call may change a result of this round or of the plain one.

    def tensor(self, values: Any) -> torch.Tensor:
        """An input: `values` times `scale`, with this device, dtype, layout and requires_grad."""
        tensor = self._make(values, self.scale)
        return (_strided(tensor) if self.strided else tensor).requires_grad_(self.requires_grad)

    def expect(self, values: Any) -> torch.Tensor:
        """`values` as they are, with this device and dtype."""
        return self._make(values, 1.0)

    def _make(self, values: Any, scale: float) -> torch.Tensor:
        values = host_copy(values) if isinstance(values, torch.Tensor) else values
        with unobserved():
            exact = torch.as_tensor(values, dtype=torch.float64, device="cpu") * scale
            on_host = exact.to(self.dtype)
        return on_host.to(self.device)

    def module(self, module: _Module) -> _Module:
        """`module` with this device, dtype and mode."""
        return module.to(self.device, self.dtype).train(self.training is not False)


def _strided(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, stored with the dimensions reversed and a gap before each element."""
    dims = tuple(reversed(range(tensor.dim())))
    storage = tensor.new_full((*reversed(tensor.shape), 2), 77)
    return storage[..., 1].permute(dims).copy_(tensor).detach()


PLAIN = Variation()

_PLACE = "Take the device from the input, with its index."
_INFINITE = "What does each step make of an infinity of that sign?"
_MODE = "The mode is the caller's choice, and may be either."

GROUPS: dict[str, tuple[Variation, ...]] = {
    "gpu": (Variation("inputs on the second GPU", _PLACE, device="cuda:1"),),
    "cpu": (
        Variation(
            "inputs on the CPU",
            "Name no device, and remember that a move to where a tensor is makes no copy.",
            device="cpu",
        ),
    ),
    "half": (
        Variation(
            "float16 inputs",
            "Follow the input's dtype. This one ends at 65,504.",
            dtype=torch.float16,
        ),
        Variation(
            "bfloat16 inputs",
            "This dtype has few digits, and NumPy lacks it.",
            dtype=torch.bfloat16,
        ),
    ),
    "double": (
        Variation(
            "float64 inputs",
            "Digits are lost in float32: after .float(), or in a tensor made without a dtype.",
            dtype=torch.float64,
        ),
    ),
    "grad": (
        Variation(
            "inputs that require grad",
            "What does each step do with a tensor that autograd is tracking?",
            requires_grad=True,
        ),
    ),
    "strided": (
        Variation(
            "inputs that are not contiguous",
            "An input may be a slice or a transpose. Then .view() can fail, and .contiguous() "
            "and .reshape() can make a new tensor.",
            strided=True,
        ),
    ),
    "infinities": (
        Variation("an input of plus infinity", _INFINITE, extreme=torch.inf),
        Variation("an input of minus infinity", _INFINITE, extreme=-torch.inf),
    ),
    "nan": (
        Variation(
            "an input of NaN",
            "Every < and > with a NaN is false, and NaN times 0 is NaN.",
            extreme=torch.nan,
        ),
    ),
    "large": (
        Variation(
            "large values",
            "Look for a step that overflows or underflows although the result would fit.",
            scale=1024.0,
        ),
    ),
    "uneven": (
        Variation(
            "numbers that do not divide evenly",
            "Look for a division that drops its remainder.",
            uneven=True,
        ),
    ),
    "ties": (Variation("a tie", "Check each < and > against <= and >=.", ties=True),),
    "mode": (
        Variation("a module in training mode", _MODE, training=True),
        Variation("a module in evaluation mode", _MODE, training=False),
    ),
    "again": (
        Variation("a second round of other values", "Carry nothing over.", scale=0.5, again=True),
    ),
}


def chosen(names: str) -> list[Variation]:
    """Plain inputs, and then the variations of the groups that `names` lists."""
    for name in names.split():
        if name not in GROUPS:
            raise ValueError(f"vary= has no {name!r}. Choose from: {' '.join(GROUPS)}.")
    return [PLAIN, *(each for name in names.split() for each in GROUPS[name])]
