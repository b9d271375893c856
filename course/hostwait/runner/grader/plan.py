"""Decides which cells of a rebuilt notebook run, and in what order.

They run from top to bottom, with two exceptions. A demonstration or a prediction runs only if other
code uses a name that it binds. And if an answer needs a cell that is below the answer's tests, that
cell also runs before them, as it did for a learner who ran the cells out of order.
"""

import builtins
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

from hostwait.notebooks.lesson import Lesson, Role
from hostwait.notebooks.names import names
from hostwait.notebooks.rebuilt import RebuiltCell, RunPolicy


@dataclass(frozen=True)
class Plan:
    steps: list[RebuiltCell]
    needs: dict[RebuiltCell, set[RebuiltCell]]  # For each test, the cells that it depends on.


def plan(lesson: Lesson, pieces: list[RebuiltCell]) -> Plan:
    return _Planner(lesson, [piece for piece in pieces if piece.run is not RunPolicy.NEVER]).plan()


class _Planner:
    def __init__(self, lesson: Lesson, pieces: list[RebuiltCell]) -> None:
        self.pieces = pieces
        self.names = [names(piece.source) for piece in pieces]
        self.answers = frozenset().union(*(exercise.defines for exercise in lesson.exercises))
        self.binders: dict[str, list[int]] = defaultdict(list)
        self.users: dict[str, list[int]] = defaultdict(list)  # Only the IF_NEEDED cells.
        for at, (piece, found) in enumerate(zip(pieces, self.names, strict=True)):
            # The learner's code cannot see the names that a hidden test binds.
            test = piece.cell if self._role(at) is Role.TEST else None
            for name in names(test.released).imports if test else found.binds:
                self.binders[name].append(at)
            for name in found.uses_now if piece.run is RunPolicy.IF_NEEDED else ():
                self.users[name].append(at)
        self.wanted = {at for at, piece in enumerate(pieces) if piece.run is RunPolicy.ALWAYS}
        self.early: dict[int, list[int]] = defaultdict(list)

    def _role(self, at: int) -> Role | None:
        cell = self.pieces[at].cell
        return cell.role if cell else None

    def plan(self) -> Plan:
        needs = {}
        for at in sorted(self.wanted):
            reached = self._schedule_needs(at, may_hoist=self._role(at) in (Role.ANSWER, Role.TEST))
            if self._role(at) is Role.TEST:
                needs[self.pieces[at]] = {self.pieces[each] for each in reached}
        order = [each for at in sorted(self.wanted) for each in [*self.early[at], at]]
        return Plan([self.pieces[at] for at in order], needs)

    def _schedule_needs(self, root: int, may_hoist: bool) -> set[int]:
        """Schedule whatever binds the names that a cell uses, directly or through other cells."""
        reached, hoisted = {root}, []
        seen: set[tuple[str, int, bool]] = set()
        from_lesson = self.pieces[root].from_lesson
        # An answer's functions are called by its tests, so that is when their names must exist.
        first = self.names[root].uses_now if self._role(root) is Role.ANSWER else None
        uses = self.names[root].uses if first is None else first
        pending = [(name, root, from_lesson) for name in sorted(uses)]
        while pending:
            if (lookup := pending.pop()) in seen:
                continue
            seen.add(lookup)
            name, user, for_lesson = lookup
            providers = self._above(name, user, for_lesson) or self._above(name, root, for_lesson)
            if not providers and may_hoist and name not in vars(builtins):
                providers = self._below(name, root)
                hoisted += providers
            for at in set(providers) - reached:
                reached.add(at)
                if self._role(at) is not Role.TEST:
                    found, of_lesson = self.names[at], self.pieces[at].from_lesson
                    pending += [(used, min(at, root), of_lesson) for used in sorted(found.uses_now)]
                    pending += [(used, root, of_lesson) for used in sorted(found.uses_later)]
        self.wanted |= {at for at in reached if at < root}
        self.early[root] = self._in_dependency_order(set(hoisted))
        return reached

    def _above(self, name: str, user: int, for_lesson: bool) -> list[int]:
        """Find the nearest cell above that binds `name`, and later ones that may modify it."""
        binders = self.binders[name] or self.binders["*"]
        above = binders[: bisect_left(binders, user)]
        if for_lesson and name not in self.answers:
            above = [at for at in above if self.pieces[at].from_lesson] or above
        if not above:
            return []
        nearest = above[-1]
        if self.pieces[nearest].run is RunPolicy.ALWAYS or name in self.names[nearest].imports:
            return [nearest]
        return [nearest, *(at for at in self.users[name] if nearest < at < user)]

    def _below(self, name: str, root: int) -> list[int]:
        if name in self.names[root].binds:
            return []
        below = [at for at in self.binders[name] if at > root and self._role(at) is not Role.TEST]
        return ([at for at in below if not self.pieces[at].from_lesson] or below)[:1]

    def _in_dependency_order(self, cells: set[int]) -> list[int]:
        """Sort cells top to bottom, but put a cell after any that binds a name it reads."""
        waiting, order = sorted(cells), []
        while waiting:
            unbound = set().union(*(self.names[at].binds for at in waiting))
            ready = [
                at
                for at in waiting
                if not (self.names[at].uses_now - self.names[at].binds) & unbound
            ] or waiting
            order += ready
            waiting = sorted(set(waiting) - set(ready))
        return order
