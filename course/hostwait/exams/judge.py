"""Runs a generated program on the simulator to find a question's correct answer."""

import itertools
import linecache
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

import hostwait
from hostwait import simulator
from hostwait.checks.testing import clean_torch
from hostwait.trace.records import Wait
from hostwait.trace.trace import Trace

EXAMPLE_LINES = "[98, 99]"  # An example answer that is never correct: no program is this long.
_numbers = itertools.count()


@dataclass
class ProgramRun:
    names: dict[str, Any]
    trace: Trace

    def value(self, expression: str) -> Any:
        return eval(expression, self.names)


class Ambiguous(Exception):
    """The generated question is unsuitable or has no single answer, so another is generated."""


@contextmanager
def run(setup: str, program: str, then: str = "") -> Iterator[ProgramRun]:
    """Record `program` and `then` on an idle device. The simulator stays on inside the block."""
    names: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "nn": torch.nn}
    names["hostwait"] = hostwait
    file = f"<question {next(_numbers)}>"
    linecache.cache[file] = len(program), None, program.splitlines(keepends=True), file
    try:
        with clean_torch():
            exec(compile(setup, "<setup>", "exec"), names)
            simulator.finish_queued_work()
            with simulator.recording(trace := Trace()):
                exec(compile(program, file, "exec"), names)
                exec(compile(then, "<then>", "exec"), names)
            if trace.unknown:
                raise Ambiguous(f"It is unknown whether {trace.unknown[0].op} waits.")
            yield ProgramRun(names, trace)
    finally:
        del linecache.cache[file]
        names.clear()


@contextmanager
def stepping(setup: str) -> Iterator[ProgramRun]:
    """Like `run`, but the caller runs one line at a time with `exec(line, run.names)`."""
    with run(setup, "") as started, simulator.recording(trace := Trace()):
        yield ProgramRun(started.names, trace)


def why_they_wait(waits: Iterable[Wait], advice: bool = False) -> str:
    """A Markdown list that explains the first wait on each line of the program."""
    first = {wait.site.line: wait for wait in reversed(list(waits))}
    return "\n".join(
        f"- Line {line}, `{wait.site.source}`: {wait.why} {wait.instead * advice}".rstrip()
        for line, wait in sorted(first.items())
    )


def line_numbers(program: str) -> tuple[str, ...]:
    return tuple(str(number) for number in range(1, len(program.splitlines()) + 1))
