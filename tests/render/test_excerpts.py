"""Tests that the excerpt of a multi-line statement includes the part that waited."""

import torch

import hostwait
from hostwait.render.text import list_waits


def rows(program):
    with hostwait.record() as trace:
        program(torch.ones((), device="cuda"))
    return list_waits(trace.waits).splitlines()


def test_each_wait_of_a_long_statement_shows_its_own_part():
    def program(x):
        return {
            "a first key that takes up most of the room in a row": x.tolist(),
            "second": x.item(),  # A comment.
            "third": float(x),
        }

    first, second, third = rows(program)
    assert 'return {"a first key' in first
    assert 'return {"a f ... "second": x.item(), "third"' in second
    assert 'return {"a f ... "third": float(x)}' in third


def test_a_short_statement_is_shown_whole():
    def program(x):
        return dict(
            first_of_two=1,
            second=x.item(),
        )

    (row,) = rows(program)
    assert "return dict(first_of_two=1, second=x.item())" in row
