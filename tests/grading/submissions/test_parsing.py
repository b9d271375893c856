"""Tests that a cell is parsed correctly even if other code parses at the same time."""

import ast
import gc

from hostwait.notebooks.names import names


class Litter:
    """An object whose finalizer parses code, as formatting a traceback does, and makes more
    garbage.
    """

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
