"""Defines a claim: a small program, and what CUDA does with it. See docs/conformance.md."""

import gc
import hashlib
import re
import textwrap
import warnings
from contextlib import redirect_stdout
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from io import StringIO
from pathlib import Path
from types import EllipsisType

import torch

from conformance.comparison.sides import CUDA_BUILD, Outcome, Side

PEAK_TOLERANCE = 0.05


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Claim:
    """A program and its expected behaviour on both sides: the simulator and the CUDA build.

    `setup` runs first and is not measured. Then `statement` runs. Both can use torch, nn, F and
    device.

    A figure that is None is not checked. A figure that is `...` must equal the CUDA build's. The
    two sides must always agree on whether the statement waits, on whether it raises, and on the
    variable `answer` if it sets one.
    """

    name: str
    statement: str
    setup: str = ""
    _: KW_ONLY
    waits: int | bool | EllipsisType | None = None  # True: at least one.
    launches: int | EllipsisType | None = None
    peak: int | EllipsisType | None = None
    error: str | None = None  # A pattern for "RuntimeError: the message".
    warm: bool = True  # Run it all once beforehand: a first call loads kernels and workspaces.
    simulated: bool = True  # False: it is about the CUDA build alone, such as Inductor's kernels.

    @property
    def key(self) -> str:
        """A hash of the program, so that a stored result is not used after the program changes."""
        return digest(repr((self.setup, self.statement, self.warm)))

    def run(self, side: Side) -> dict[str, Outcome]:
        with side.session(), warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            if self.warm:
                self._once(side)
            return {self.key: self._once(side)}

    def _once(self, side: Side) -> Outcome:
        device = torch.device("cuda")
        scope = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "device": device}
        statement = compile(textwrap.dedent(self.statement), "<statement>", "exec")
        torch.manual_seed(0)
        exec(compile(textwrap.dedent(self.setup), "<setup>", "exec"), scope)
        # Garbage that is freed during the statement would hide part of its peak memory. Also, after
        # an unused graph is collected, the CUDA build waits in the next `empty_cache()`.
        if self.peak is not None or side is CUDA_BUILD:
            gc.collect()
        outcome = side.observe(lambda: exec(statement, scope))[0]
        outcome.answer = repr(scope["answer"]) if "answer" in scope else ""
        return outcome

    def faults(self, found: Outcome) -> list[str]:
        """Lists the ways in which the observed outcome differs from the claim."""
        if self.error is not None:
            fits = found.error and re.search(self.error, found.error)
            return [] if fits else [f"raises {found.error or 'nothing'}, not /{self.error}/"]
        if found.error:
            return [f"raises {found.error}"]
        return [
            f"{figure}={getattr(found, figure)}, not {claimed}"
            for figure in ("waits", "launches", "peak")
            if (claimed := getattr(self, figure)) not in (None, ...)
            and not _fits(figure, getattr(found, figure), claimed)
        ]

    def differences(self, simulated: Outcome, verdict: Outcome) -> list[str]:
        """Lists how the simulator differs from the CUDA build in what this claim checks."""
        if self.error is not None and verdict.error:
            return self.faults(simulated)
        figures = [
            figure
            for figure in ("waits", "launches", "peak")
            if getattr(self, figure) is not None and getattr(self, figure) is not True
        ]
        return differences(simulated, verdict) or [
            f"{figure}={getattr(simulated, figure)}, not {getattr(verdict, figure)}"
            for figure in figures
            if not _fits(figure, getattr(simulated, figure), getattr(verdict, figure))
        ]


def _fits(figure: str, found: int, expected: int) -> bool:
    if expected is True:
        return found > 0
    return abs(found - expected) <= (PEAK_TOLERANCE * expected if figure == "peak" else 0)


def differences(simulated: Outcome, verdict: Outcome) -> list[str]:
    """Where the two sides differ: in whether a call raises or waits, or its answer."""
    if simulated.error or verdict.error:
        if simulated.error and verdict.error:
            return []
        return [f"raises {simulated.error or 'nothing'}, not {verdict.error or 'nothing'}"]
    if simulated.answer != verdict.answer:
        return [f"answers {simulated.answer}, not {verdict.answer}"]
    if simulated.unknown and not simulated.waits:
        return [f"waits is unknown, not {verdict.waits}"]
    if bool(simulated.waits) != bool(verdict.waits):
        return [f"waits={simulated.waits}, not {verdict.waits}"]
    return []


def claim_files() -> list[str]:
    return sorted(path.stem for path in Path(__file__).with_name("claims").glob("[!_]*.py"))


def claims_in(file: str) -> list[Claim]:
    claims = list(import_module(f"conformance.claims.{file}").CLAIMS)
    names = [claim.name for claim in claims]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"claims/{file}.py has several claims named {repeated}. Rename them.")
    return claims
