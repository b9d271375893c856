"""Defines `Rule`, one row in the table of waits (host-device synchronizations)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from hostwait.trace.records import WaitKind

Version = tuple[int, int]
Arguments = Mapping[str, Any]  # Keyed by the names in the operator's schema. Includes defaults.

# Texts for `evidence`. "The CUDA builds" means the machine code of torch 2.10.0 and 2.14.1.
IN_BUILDS = "seen in the CUDA builds"
NOT_IN_BUILDS = "no read or synchronize call in the CUDA builds"
UPSTREAM_TEST = "test/test_torch.py, test_sync_warning"


class EvidenceLevel(StrEnum):
    """The strongest kind of evidence for a rule. No rule has been tested on a GPU."""

    SOURCE = "source"  # It was read in PyTorch's code or in NVIDIA's manual.
    CUDA_BUILD = "CUDA build"  # Also confirmed by running the CUDA build on the hollow runtime.


@dataclass(frozen=True)
class Rule:
    """Whether some operators make the host wait on CUDA, and the evidence for that.

    For each call, the first rule applies that fits the torch version and whose `when` is true.
    """

    ops: tuple[str, ...]  # ATen names: "nonzero" covers every overload, "normal.Tensor_Tensor" one.
    kind: WaitKind | None  # None: no wait.
    why: str
    evidence: str
    instead: str = ""
    level: EvidenceLevel = (
        EvidenceLevel.CUDA_BUILD
    )  # A test compares this with the stored conformance results.
    when: Callable[[Arguments], bool] | None = None  # Never reads a tensor's values.
    condition: str = ""  # `when` in words, for the reference page.
    unknown: bool = False  # The evidence does not show whether the operators wait.
    since: Version | None = None  # The first torch version that the rule applies to.
    until: Version | None = None  # The last such version.
    calls: tuple[str, ...] = ()  # Python calls that run `ops`, for the reference page.
    seen_in: tuple[str, ...] = ()  # Names besides `ops` that a profiler shows around the wait.

    def applies_to(self, version: Version) -> bool:
        return (self.since or version) <= version <= (self.until or version)


def version_of(text: str) -> Version:
    """Parse a torch version: "2.14.1+cu130" gives (2, 14)."""
    major, minor = text.split(".")[:2]
    return int(major), int(minor)


def on_device(*names: str) -> Callable[[Arguments], bool]:
    """Make a `when` condition that is true if any of these arguments is a tensor on the GPU."""
    return lambda arguments: any(getattr(arguments[name], "is_cuda", False) for name in names)


def on_host(*names: str) -> Callable[[Arguments], bool]:
    """Make a `when` condition that is true if any of these arguments is a tensor on the CPU."""
    return lambda arguments: any(not arguments[name].is_cuda for name in names)
