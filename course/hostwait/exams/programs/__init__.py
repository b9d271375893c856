"""Composes a loop from the pieces in the TOML files beside this one.

A loop is a skeleton with slots, such as `@after`. A piece puts lines into some of the slots. A line
that starts with `-` belongs to the faulty form of the piece, one with `+` to the form that does not
wait, and any other to both. The pieces that are not drawn as faults stand in their harmless form,
as look-alikes. Pieces of one `job` do the same thing, so a program has only one of them.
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
_LEAST_RESULTS = 2


@dataclass(frozen=True)
class GeneratedLoop:
    about: str
    inputs: str
    faulty: str
    repaired: str


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


def compose(name: str, chance: Random, last_lesson: int, faults: int) -> GeneratedLoop:
    own = _read(name)
    shared = _read(own["includes"]) if "includes" in own else {}
    loop, pieces = shared | own, [*shared.get("piece", []), *own["piece"]]
    chosen, planted = _draw(pieces, loop["needs"], chance, last_lesson, faults)
    words = {
        word: chance.choice(options)
        for source in (shared, own, *chosen)
        for word, options in source.get("words", {}).items()
    }
    skeleton = chance.choice(loop["skeletons"])

    def write(faulty: list[dict[str, Any]]) -> str:
        lines = []
        for line in skeleton.strip().splitlines():
            indent, is_slot, slot = line.partition("@")
            if not is_slot or indent.strip(" ") or slot.startswith("torch."):
                lines.append(line)
                continue
            for piece in chosen:
                form = _form(piece.get(slot, ""), piece in faulty)
                lines += textwrap.indent(form, indent).splitlines()
        if not any("device)" in line for line in lines):
            lines = [line for line in lines if not line.startswith("    device = ")]
        return Template("\n".join(lines)).substitute(words)

    inputs = Template(loop["inputs"].strip()).substitute(words)
    return GeneratedLoop(loop["about"], inputs, write(planted), write([]))


def _draw(
    pieces: list[dict[str, Any]], needs: list[str], chance: Random, last_lesson: int, faults: int
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The pieces of a program, and those among them that are faulty."""
    taught = [piece for piece in pieces if piece.get("lesson", 0) <= last_lesson]
    jobs = sorted({piece["job"] for piece in taught} - set(needs))
    while True:
        wanted = [*needs, *chance.sample(jobs, faults + _LOOK_ALIKES - len(needs))]
        chance.shuffle(wanted)
        chosen = [chance.choice([each for each in taught if each["job"] == job]) for job in wanted]
        fallible = [piece for piece in chosen if "lesson" in piece]
        if len(fallible) >= faults and sum("result" in each for each in chosen) >= _LEAST_RESULTS:
            return chosen, chance.sample(fallible, faults)


def _form(text: str, is_faulty: bool) -> str:
    keep, drop = ("-", "+") if is_faulty else ("+", "-")
    lines = [line for line in text.strip("\n").splitlines() if not line.startswith(drop)]
    return "\n".join(line.removeprefix(keep) for line in lines)
