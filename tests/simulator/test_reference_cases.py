"""Tests the simulator on the reference cases that are kept outside the repository."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import hostwait
from conformance.comparison import reference
from conformance.comparison.reference import cases
from conformance.comparison.sides import SIMULATOR


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="labelled for torch 2.13")
def test_each_statement_waits_as_labelled(shared):
    wrong = {}
    for case in cases(shared, "waits.json"):
        scope = {"torch": torch, "F": F, "np": np, "device": torch.device("cuda")}
        with hostwait.simulate():
            exec(case["setup"], scope)
            with hostwait.record() as trace:
                exec(case["statement"], scope)
        first = trace.waits[0].kind if trace.waits else "none"
        if first != case["kind"] or trace.findings or (trace.unknown and not trace.waits):
            wrong[case["id"]] = (case["kind"], trace.waits, trace.findings, trace.unknown)
    assert wrong == {}


def test_each_statement_does_what_it_did_on_the_cuda_build(shared):
    claims = reference.statements(shared, "cuda_build.json")
    faults = {claim.name: claim.faults(claim.run(SIMULATOR)[claim.key]) for claim in claims}
    assert faults and {name: fault for name, fault in faults.items() if fault} == {}


def run(source):
    scope = {"torch": torch, "F": F, "np": np}
    exec(source, scope)
    with hostwait.record() as trace:
        value = scope["run"](torch.device("cuda"))
    return trace, value.tolist() if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("name", ["field_reports.json", "races.json"])
def test_each_field_report_shows_its_fault_and_its_fix(shared, name):
    for case in cases(shared, name):
        values = []
        for version in ("before", "after"):
            expected = case["expect"][version]
            if expected.get("raises_on_cuda"):
                with pytest.raises(RuntimeError, match="same device"):
                    run(case[version])
                continue
            trace, value = run(case[version])
            found = {
                "waits": len(trace.waits),
                "kinds": sorted({wait.kind for wait in trace.waits}),
                "findings": [finding.kind for finding in trace.findings],
                "value": value,
            }
            assert {key: found[key] for key in expected} == expected, (case["id"], version)
            values.append(value)
        assert case["expect"]["same_value"] in (None, values[0] == values[-1]), case["id"]
