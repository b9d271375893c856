"""Compares the simulator with the stored verdicts on the claims. It needs no CUDA build."""

import pytest

from conformance.claim import Claim, claim_files, claims_in
from conformance.comparison.sides import SIMULATOR, Outcome
from conformance.verdicts import Verdicts

CLAIMS = {f"claims/{file}": claims_in(file) for file in claim_files()}
STORED = {suite: Verdicts.load(suite) for suite in CLAIMS}


@pytest.mark.parametrize(
    ("suite", "claim"),
    [
        pytest.param(suite, claim, id=f"{suite}: {claim.name}")
        for suite, claims in CLAIMS.items()
        for claim in claims
    ],
)
def test_a_claim_holds_on_both_sides(suite, claim):
    verdict = STORED[suite].on(claim)
    assert claim.faults(verdict) == [], "The CUDA build does not bear the claim out."
    if claim.simulated:
        assert claim.differences(claim.run(SIMULATOR)[claim.key], verdict) == []


@pytest.mark.parametrize(
    ("figures", "found", "agrees"),
    [
        ({}, Outcome(waits=1, launches=9, peak=1), True),
        ({}, Outcome(), False),
        ({}, Outcome(waits=1, error="RuntimeError: no"), False),
        ({}, Outcome(waits=2, answer="3"), False),
        ({"waits": ...}, Outcome(waits=1), False),
        ({"launches": ...}, Outcome(waits=2, launches=4), True),
        ({"launches": ...}, Outcome(waits=2, launches=5), False),
        ({"peak": ...}, Outcome(waits=2, peak=1050), True),
        ({"peak": ...}, Outcome(waits=2, peak=949), False),
    ],
)
def test_only_what_is_claimed_must_agree(figures, found, agrees):
    verdict = Outcome(waits=2, launches=4, peak=1000)
    assert (Claim("name", "pass", **figures).differences(found, verdict) == []) == agrees


def test_an_unknown_outcome_does_not_count_as_agreement():
    assert Claim("name", "pass").differences(Outcome(unknown=True), Outcome())
