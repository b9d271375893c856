"""Tests counting the reads of tensor values."""

import contextlib

import pytest
import torch

import hostwait

READS = [torch.Tensor.item, float, int, bool, "{:.2f}".format]


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_read_counts_once(read, mode, device):
    with hostwait.simulate() if device == "cuda" else contextlib.nullcontext():
        value = torch.ones((), device=device)
        with hostwait.count_scalar_reads() as counter, mode():
            read(value)
            read(value)
    assert counter.count == 2


def test_arithmetic_and_copies_do_not_count():
    values = torch.ones(3)
    with hostwait.count_scalar_reads() as counter:
        assert (values + 1).sum().tolist() == 6
    assert counter.count == 0


def test_counting_stops_with_the_block_and_nests():
    value = torch.ones(())
    with hostwait.count_scalar_reads() as outer:
        value.item()
        with hostwait.count_scalar_reads() as inner:
            value.item()
    value.item()
    assert (outer.count, inner.count) == (2, 1)
