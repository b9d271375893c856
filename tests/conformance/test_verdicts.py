"""Compares the cases and the simulator with the CUDA build's stored verdicts."""

import random
from collections import Counter

import pytest
import torch

from conformance.cases import CASES
from conformance.comparison import catalogue
from conformance.comparison.catalogue import Calls
from conformance.comparison.run_suite import compare
from conformance.comparison.sides import SIMULATOR
from conformance.exceptions import CHANGED, NO_VERDICT
from conformance.verdicts import Verdicts
from hostwait.rules import ALL_RULES, refusals, version_of
from hostwait.rules.rule import EvidenceLevel

STORED = {suite: Verdicts.load(suite) for suite in ("cases", "operators")}
SAME_VERSION = version_of(torch.__version__) == version_of(STORED["cases"].torch)


def test_one_version_of_torch_gave_all_the_verdicts():
    assert {verdicts.torch for verdicts in STORED.values()} == {refusals.torch_version()}


def test_the_cases_say_what_the_cuda_build_did():
    """test_cases.py runs the simulator on the same cases."""
    wrong = {
        str(case): faults
        for case in CASES
        if (SAME_VERSION or not case.changed) and str(case) not in NO_VERDICT
        if (faults := case.claim().faults(STORED["cases"].on(case.claim())))
    }
    assert wrong == {}


def test_rules_that_the_cuda_build_cannot_check_cite_only_the_source():
    """A rule that the CUDA build could not check must give the source code as its evidence.

    The remaining rules are checked elsewhere: every rule has a case, and every case has a stored
    result from the CUDA build.
    """
    judged = version_of(STORED["cases"].torch)
    beyond = [rule for rule in ALL_RULES if rule.unknown or not rule.applies_to(judged)]
    assert {rule.level for rule in beyond} == {EvidenceLevel.SOURCE}


def compare_operators(names):
    pytest.importorskip("expecttest")
    tally, complaints = Counter(), []
    for name in names:
        verdicts = STORED["operators"].subjects[name]
        if name in catalogue.operators() and (SAME_VERSION or name not in CHANGED):
            calls = Calls(name, tuple(key for key in verdicts if "." not in key))
            complaints += compare(calls, calls.run(SIMULATOR), verdicts, tally)
    print(dict(tally))
    assert complaints == []
    return tally["agree and wait"], tally["agree and do not wait"]


def test_a_sample_of_the_operators_agree():
    subjects = STORED["operators"].subjects
    notable = [n for n in subjects if any(c.waits or c.error for c in subjects[n].values())]
    share = random.Random(0).sample(sorted(set(subjects) - set(notable)), 30)
    waiting, free = compare_operators([*sorted(notable)[::4], *share])
    assert waiting >= 50 and free >= 250


@pytest.mark.trial
def test_all_operators_agree():
    assert len(NO_VERDICT) <= 10
    assert sum(compare_operators(STORED["operators"].subjects)) >= 6000
