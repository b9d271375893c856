"""Fixtures that turn on the simulated GPU and record a trace."""

import pytest
import torch

import hostwait


@pytest.fixture
def gpu():
    torch.manual_seed(0)
    with hostwait.simulate():
        yield


@pytest.fixture
def trace(gpu):
    with hostwait.record() as recorded:
        yield recorded
