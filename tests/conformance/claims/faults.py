"""Claims from lesson 20: the waits and peak memory of both programs, before and after the fix."""

from conformance.claim import Claim
from conformance.claims._lessons import cells

# Dummy work only takes simulated time, and no claim checks time.
GIVEN = """
from types import SimpleNamespace
hostwait = SimpleNamespace(host_work=lambda *args: None, device_work=lambda *args: None)
""" + cells(
    "20_find_the_fault",
    *("first_non_finite", "given_workload", "given_slow_survey", "survey", "given_slow_fit", "fit"),
)
SURVEY, FIT = GIVEN + "job = survey_job()", GIVEN + "job = fit_job()"

CLAIMS = [
    Claim(
        "first_non_finite",
        "first_non_finite(model, x)",
        GIVEN + "model, x = new_model(2, 0), torch.ones(4, 32, device=device)",
        waits=1,
    ),
    Claim("slow_survey", "slow_survey(*job)", SURVEY, waits=6, peak=...),
    Claim("survey", "survey(*job)", SURVEY, waits=2, peak=...),
    Claim("slow_fit", "slow_fit(*job)", FIT, waits=12, peak=...),
    Claim("fit", "fit(*job)", FIT, waits=0, peak=...),
]
