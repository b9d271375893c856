"""Answers a generated question in this process, and grades it with the tests in its key."""

import contextlib
import io
import linecache

from hostwait.checks import CheckFailed
from hostwait.exams import cells, paper
from hostwait.exams.kinds import KINDS


class Sitting:
    def __init__(self, kind, seed, last_lesson=20):
        [self.item] = paper.draw([KINDS[kind]], str(seed), last_lesson)
        self.question, self.name = self.item.question, self.item.name
        key = cells.key("exam", "student", "code", [self.item], seed + 1)
        code = [cell for cell in key["cells"] if cell["cell_type"] == "code"]
        self.model = next(cell["source"] for cell in code if cell["id"] == self.name)
        self.tests = [cell for cell in code if cell["metadata"]["nbgrader"]["grade"]]
        self.given = {}
        for cell in code:
            if cell["id"] == "setup" or cell["id"].startswith("given_"):
                run(cell["source"].replace("%load_ext hostwait", ""), self.given)

    def earned(self, answer):
        names, points = dict(self.given), 0
        run(answer, names)
        for cell in self.tests:
            try:
                run(cell["source"], names)
                points += cell["metadata"]["nbgrader"]["points"]
            except CheckFailed as failure:
                self.failure = str(failure)
        return points


def run(source, names):
    file = f"<cell {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    with contextlib.redirect_stdout(io.StringIO()):
        exec(compile(source, file, "exec"), names)
