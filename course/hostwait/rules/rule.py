"""The shape of one row in the table of waits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from hostwait.trace.records import WaitKind

Version = tuple[int, int]
Arguments = Mapping[str, Any]  # By schema name, with the defaults filled in.

# The machine code of the CUDA builds of torch 2.10.0 and 2.14.1 shows what each function calls.
IN_BUILDS = "seen in the CUDA builds"
NOT_IN_BUILDS = "no read or synchronize call in the CUDA builds"
UPSTREAM_TEST = "test/test_torch.py, test_sync_warning"


class Judge(StrEnum):
    """The strictest test that a rule has passed. None has run on a GPU."""

    SOURCE = "source"  # It was read in PyTorch's code or in NVIDIA's manual.
    CUDA_BUILD = "CUDA build"  # Its cases also ran as it says on the hollow runtime.


@dataclass(frozen=True)
class Rule:
    """What CUDA does for some operators, and how we know.

    The first rule for an operator that fits the torch version and whose `when` holds decides.
    """

    ops: tuple[str, ...]  # ATen names: "nonzero" covers every overload, "normal.Tensor_Tensor" one.
    kind: WaitKind | None  # None: no wait.
    why: str
    evidence: str
    instead: str = ""
    judge: Judge = Judge.CUDA_BUILD  # A test holds this to the stored verdicts.
    when: Callable[[Arguments], bool] | None = None  # Never reads a tensor's values.
    condition: str = ""  # `when` in words, for the reference page.
    unknown: bool = False  # No judge has settled it.
    since: Version | None = None  # The first torch version that it holds for.
    until: Version | None = None  # The last.
    calls: tuple[str, ...] = ()  # How Python spells `ops`, for the reference page.
    seen_in: tuple[str, ...] = ()  # What a profiler shows around the wait, if not one of `ops`.

    def holds_in(self, version: Version) -> bool:
        return (self.since or version) <= version <= (self.until or version)


def version_of(text: str) -> Version:
    """(2, 14) for "2.14.1+cu130"."""
    major, minor = text.split(".")[:2]
    return int(major), int(minor)


def on_device(*names: str) -> Callable[[Arguments], bool]:
    """A `when` that holds if any of these arguments is a tensor on the device."""
    return lambda arguments: any(getattr(arguments[name], "is_cuda", False) for name in names)


def on_host(*names: str) -> Callable[[Arguments], bool]:
    """A `when` that holds if any of these arguments is a tensor on the host."""
    return lambda arguments: any(not arguments[name].is_cuda for name in names)
