"""Reading a cell's names, whatever else the grader's process is doing."""

import ast
import gc

from hostwait.notebooks.names import names


class Litter:
    """Garbage that parses when it is collected, as formatting a traceback does, and leaves more."""

    def __init__(self, wanted):
        self.wanted, self.cycle = wanted, self

    def __del__(self):
        ast.parse("x")
        if self.wanted:
            Litter(self.wanted)


def test_a_finalizer_that_parses_does_not_break_the_reading_of_a_cell():
    source = "\n".join(f"name_{number} = f(x + {number})" for number in range(1000))
    wanted = [True]
    Litter(wanted)
    try:
        assert len(names(source).binds) == 1000
    finally:
        wanted.clear()
        gc.collect()
    assert gc.isenabled()
