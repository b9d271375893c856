"""Tests how a real GPU's profile is read, on recordings, so it needs no GPU."""

import gzip
import json

import pytest

import hostwait
from conformance.comparison.real_gpu import PAGEABLE_DOWNLOAD, SPAN, blocking_calls, profile
from conformance.table import Case

STREAM, EVENT, DEVICE = (f"cuda{what}Synchronize" for what in ("Stream", "Event", "Device"))


def recording(shared, name):
    with gzip.open(shared / "traces" / f"{name}.json.gz") as file:
        return json.load(file)["traceEvents"]


def call(name, start, number=0):
    return {"cat": "cuda_runtime", "name": name, "ts": start, "args": {"correlation": number}}


@pytest.mark.parametrize(
    ("name", "span", "expected"),
    [
        ("add_on_device", None, {DEVICE: 1}),
        ("copy_once", None, {STREAM: 1, DEVICE: 1, PAGEABLE_DOWNLOAD: 1}),
        ("event_sync", "ProfilerStep#100", {STREAM: 1, EVENT: 1, DEVICE: 1, PAGEABLE_DOWNLOAD: 1}),
        ("alexnet", None, {STREAM: 16, DEVICE: 5, "cudaFree": 15}),
        ("alexnet", "[param|clear_cache]", {"cudaFree": 1}),
    ],
)
def test_counts_the_blocking_calls_of_a_real_recording(shared, name, span, expected):
    assert blocking_calls(recording(shared, name), span) == expected


def test_counts_only_what_happens_in_the_span():
    events = [
        {"cat": "user_annotation", "name": SPAN, "ts": 10, "dur": 10},
        {"cat": "gpu_user_annotation", "name": SPAN, "ts": 15, "dur": 50},
        call(DEVICE, 5),
        call("cudaLaunchKernel", 11),
        call("cudaMemcpyAsync", 12, number=7),
        call(DEVICE, 30),
    ]
    assert blocking_calls(events, SPAN) == {}
    copy = {"cat": "gpu_memcpy", "name": PAGEABLE_DOWNLOAD, "ts": 40, "args": {"correlation": 7}}
    assert blocking_calls([*events, copy], SPAN) == {PAGEABLE_DOWNLOAD: 1}


def test_a_profile_without_the_span_is_no_proof_of_no_wait():
    with pytest.raises(ValueError, match="no span"):
        blocking_calls([call(STREAM, 1)], SPAN)


def test_a_profile_without_cuda_calls_is_no_proof_of_no_wait():
    with pytest.raises(ValueError, match="no CUDA call"):
        blocking_calls([{"cat": "user_annotation", "name": SPAN, "ts": 0, "dur": 1}], SPAN)


def test_the_span_holds_the_statement_and_not_its_setup(tmp_path):
    with hostwait.simulate():
        events = profile(Case("host.cos()", setup="host.sin()"), tmp_path / "trace.json")
    (span,) = (e for e in events if e.get("cat") == "user_annotation" and e["name"] == SPAN)
    starts = {event["name"]: event["ts"] for event in events if event.get("cat") == "cpu_op"}
    assert span["ts"] <= starts["aten::cos"] <= span["ts"] + span["dur"]
    assert "aten::sin" not in starts
