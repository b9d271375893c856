"""Tests race detection on random programs of streams, events and copies.

The results are compared with `Judge`, a reference that shares no code with the simulator. It keeps
the set of all launches that come before each launch, and the elements of each view.
"""

import itertools
import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import torch

import hostwait
from hostwait.trace.races.byte_ranges import overlap
from hostwait.trace.races.finder import find_races

VIEWS = ["", "[0]", "[1]", "[:, 0]", "[:, 1]", "[:2]", "[2:]", "[::2, 1:]", "[1::2]"]
LINES = VIEWS[1:5]  # The views that all have the same shape.
GRID = np.arange(16).reshape(4, 4)


class Access(NamedTuple):
    line: int
    memory: object
    elements: set
    writes: bool
    stream: int | None


class Judge:
    def __init__(self):
        self.before = [set(), set(), set()]  # The lines that each stream's next launch follows.
        self.known = set()  # The lines that the host has seen finish.
        self.events = [set(), set()]
        self.accesses = []
        self.memory = {"a": "a", "b": "b", "p": "p"}
        self.owner = {"a": 0, "b": 0}
        self.recorded = set()
        self.freed = []
        self.may_reuse = {}
        self.races = set()

    def done(self, stream):
        return self.known if stream is None else self.known | self.before[stream]

    def run(self, line, stream, reads=(), writes=()):
        done = self.done(stream)
        new = [
            Access(line, self.memory[name], set(eval(f"GRID{view}").flat), writing, stream)
            for writing, pairs in ((False, reads), (True, writes))
            for name, view in pairs
        ]
        for now, old in itertools.product(new, self.accesses):
            same = now.memory == old.memory and now.elements & old.elements
            if same and (now.writes or old.writes) and old.line not in done:
                self.races.add((self.kind(old, now), line, old.line))
        for now in new:
            for freed_at, old in self.may_reuse.pop(now.memory, ()) if now.writes else ():
                if old.line not in done:
                    self.races.add(("freed-while-in-use", freed_at, old.line))
        if stream is not None:
            self.accesses += new
            self.before[stream].add(line)

    @staticmethod
    def kind(old, now):
        if now.stream is None:
            return "read-before-ready" if old.writes else "write-before-upload"
        return "read-before-ready" if now.memory == "p" and not now.writes else "stream-race"

    def replace(self, line, name, stream):
        memory = self.memory[name]
        self.freed += [
            (self.owner[memory], line, old)
            for old in self.accesses
            if old.memory == memory
            and (memory, old.stream) not in self.recorded
            and old.line not in self.done(self.owner[memory])
        ]
        self.memory[name], self.owner[line] = line, stream
        self.may_reuse[line] = [
            (freed_at, old)
            for owner, freed_at, old in self.freed
            if owner == stream and old.line not in self.done(stream)
        ]


def statement(rng, judge, line):
    """Generates one line of a program, and tells the judge what the line does."""
    s, other, e = rng.randrange(3), rng.randrange(3), rng.randrange(2)
    x, y = rng.sample("ab", 2)
    view, first, second = rng.choice(VIEWS), rng.choice(LINES), rng.choice(LINES)
    row, on = rng.choice(LINES[:2]), f"with torch.cuda.stream(s[{s}]): "
    match rng.choice([*range(15), 5, 5, 6, 7]):
        case 0:
            judge.run(line, s, writes=[(x, view)])
            return f"{on}{x}{view}.fill_(1)"
        case 1:
            judge.run(line, s, reads=[(y, second)], writes=[(x, first)])
            return f"{on}{x}{first}.add_({y}{second})"
        case 2:
            judge.run(line, s, reads=[("p", row)], writes=[(x, first)])
            return f"{on}{x}{first}.copy_(p{row}, non_blocking=True)"
        case 3:
            judge.run(line, s, reads=[(x, first)], writes=[("p", row)])
            return f"{on}p{row}.copy_({x}{first}, non_blocking=True)"
        case 4:
            judge.run(line, s, reads=[(x, view)])
            judge.known |= judge.before[s]
            return f"{on}{x}{view}.cpu()"
        case 5:
            judge.before[s] |= judge.before[other]
            return f"s[{s}].wait_stream(s[{other}])"
        case 6:
            judge.events[e] = set(judge.before[s])
            return f"e[{e}].record(s[{s}])"
        case 7:
            judge.before[s] |= judge.events[e]
            return f"s[{s}].wait_event(e[{e}])"
        case 8:
            judge.known |= judge.events[e]
            return f"e[{e}].synchronize()"
        case 9:
            judge.known |= judge.before[s]
            return f"s[{s}].synchronize()"
        case 10:
            judge.run(line, None, writes=[("p", view)])
            return rng.choice([f"p{view}.zero_()", f"p{view or '[...]'} = 2"])
        case 11:
            judge.run(line, None, reads=[("p", view)])
            return f"p{view}.sum()"
        case 12:
            judge.recorded.add((judge.memory[x], s))
            return f"{x}.record_stream(s[{s}])"
        case 13:
            judge.replace(line, x, s)
            judge.run(line, s, writes=[(x, "")])
            return f"{on}del {x}; {x} = torch.ones(4, 4, device='cuda')"
    return f"{on}hostwait.{rng.choice(['host', 'device'])}_work({rng.choice([0, 50])})"


def compare(seeds):
    kinds = Counter()
    for seed in seeds:
        rng, judge = random.Random(seed), Judge()
        lines = range(1, rng.randrange(4, 24))
        source = "\n".join(statement(rng, judge, line) for line in lines)
        with hostwait.simulator.fresh():
            scope = {name: torch.empty(4, 4, device="cuda") for name in "ab"}
            scope |= {"torch": torch, "hostwait": hostwait, "p": torch.zeros(4, 4).pin_memory()}
            scope["s"] = [torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
            scope["e"] = [torch.cuda.Event(), torch.cuda.Event()]
            with hostwait.record() as trace:
                exec(source, scope)
            scope.clear()
        found = {(str(one.kind), one.line, one.other.line) for one in trace.findings}
        assert found <= judge.races, (seed, source)
        assert places(found) == places(judge.races), (seed, source)
        for race in find_races(trace.log):
            later = race.freed or race.later.site
            assert (race.kind, later.line, race.earlier.site.line) in judge.races, (seed, source)
        kinds.update({kind for kind, _, _ in found} or ["none"])
    return kinds


def places(races):
    return {(line, kind == "freed-while-in-use") for kind, line, _ in races}


def test_a_few_programs_get_the_judges_races(gpu):
    assert len(compare(range(120))) == 5  # Each of the four kinds, and programs with none.


@pytest.mark.trial
def test_two_thousand_programs_get_the_judges_races(gpu):
    kinds = compare(range(1000, 3000))
    print(dict(kinds))
    assert len(kinds) == 5 and min(kinds.values()) > 100


def test_views_overlap_exactly_if_they_share_a_byte():
    rng = random.Random(0)

    def view():
        shape = tuple(rng.randrange(5) for _ in range(rng.randrange(4)))
        strides = tuple(rng.randrange(12) for _ in shape)
        return rng.choice([1, 2, 4]), rng.randrange(20), shape, strides

    def covered(size, offset, shape, strides):
        starts = (offset + np.dot(index, strides) for index in np.ndindex(shape))
        return {size * start + byte for start in starts for byte in range(size)}

    for _ in range(1000):
        first, second = view(), view()
        assert overlap(first, second) == bool(covered(*first) & covered(*second))
