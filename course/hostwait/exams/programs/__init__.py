"""Builds the loop of a repair question from the code pieces in this folder's TOML files.

A loop is a skeleton with slots, such as `@after`. A piece puts lines into some of the slots. A line
that starts with `-` belongs to the piece's faulty form, which waits. A line with `+` belongs to the
form that does not wait, and other lines to both. `compose` makes some pieces faulty. The others
only look as if they wait. Pieces with the same `job` are alternatives: a program has at most one.
"""

import textwrap
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from string import Template
from typing import Any

_LOOK_ALIKES = 3
_MIN_RESULTS = 2


@dataclass(frozen=True)
class GeneratedLoop:
    about: str
    inputs: str
    faulty: str
    repaired: str


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


def compose(name: str, rng: Random, last_lesson: int, faults: int) -> GeneratedLoop:
    own = _read(name)
    shared = _read(own["includes"]) if "includes" in own else {}
    loop, pieces = shared | own, [*shared.get("piece", []), *own["piece"]]
    chosen, faulty_pieces = _choose_pieces(pieces, loop["needs"], rng, last_lesson, faults)
    words = {
        word: rng.choice(options)
        for source in (shared, own, *chosen)
        for word, options in source.get("words", {}).items()
    }
    skeleton = rng.choice(loop["skeletons"])

    def write(faulty: list[dict[str, Any]]) -> str:
        lines = []
        for line in skeleton.strip().splitlines():
            indent, is_slot, slot = line.partition("@")
            if not is_slot or indent.strip(" ") or slot.startswith("torch."):
                lines.append(line)
                continue
            for piece in chosen:
                form = _piece_code(piece.get(slot, ""), piece in faulty)
                lines += textwrap.indent(form, indent).splitlines()
        if not any("device)" in line for line in lines):
            lines = [line for line in lines if not line.startswith("    device = ")]
        return Template("\n".join(lines)).substitute(words)

    inputs = Template(loop["inputs"].strip()).substitute(words)
    return GeneratedLoop(loop["about"], inputs, write(faulty_pieces), write([]))


def _choose_pieces(
    pieces: list[dict[str, Any]], needs: list[str], rng: Random, last_lesson: int, faults: int
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Choose a program's pieces at random. Return all of them, and those to make faulty."""
    taught = [piece for piece in pieces if piece.get("lesson", 0) <= last_lesson]
    jobs = sorted({piece["job"] for piece in taught} - set(needs))
    while True:
        wanted = [*needs, *rng.sample(jobs, faults + _LOOK_ALIKES - len(needs))]
        rng.shuffle(wanted)
        chosen = [rng.choice([each for each in taught if each["job"] == job]) for job in wanted]
        can_wait = [piece for piece in chosen if "lesson" in piece]
        if len(can_wait) >= faults and sum("result" in each for each in chosen) >= _MIN_RESULTS:
            return chosen, rng.sample(can_wait, faults)


def _piece_code(text: str, is_faulty: bool) -> str:
    keep, drop = ("-", "+") if is_faulty else ("+", "-")
    lines = [line for line in text.strip("\n").splitlines() if not line.startswith(drop)]
    return "\n".join(line.removeprefix(keep) for line in lines)
