"""Tests that the claims cover all of torch.cuda, and that each listed difference still exists."""

import re

import pytest
import torch

import hostwait
from conformance.claims import cuda_api
from conformance.comparison.sides import SIMULATOR
from conformance.verdicts import Verdicts

DIFFERING = [claim for claim in cuda_api.CLAIMS if not claim.simulated]


def is_refused(function):
    try:
        function()
    except Exception as error:
        return "The simulated GPU does not support" in str(error)
    return False


@hostwait.simulate()
def test_each_public_function_is_compared_or_refused():
    compared = set(re.findall(r"cuda\.(\w+)", cuda_api.TEXT))
    left_out = [
        name
        for name in torch.cuda.__all__
        if name not in compared
        and not name.endswith(("Tensor", "Storage", "Error", "Status"))  # Types, with no behaviour.
        and callable(value := getattr(torch.cuda, name))
        and not is_refused(value)
    ]
    assert left_out == []


@pytest.mark.parametrize("claim", DIFFERING, ids=lambda claim: claim.name)
def test_a_listed_difference_still_exists(claim):
    verdict = Verdicts.load("claims/cuda_api").on(claim)
    assert claim.differences(claim.run(SIMULATOR)[claim.key], verdict)
