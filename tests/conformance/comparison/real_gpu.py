"""Finds out whether a statement waits on a real GPU, from the CUDA calls in its profile.

`torch.cuda.set_sync_debug_mode` would be simpler, but misses device and event synchronization.
"""

import json
from collections import Counter

import torch

SPAN = "conformance statement"
PAGEABLE_DOWNLOAD = "Memcpy DtoH (Device -> Pageable)"
# The last two wait inside the driver, so the profile shows no synchronize call.
_BLOCKING = (
    "cudaStreamSynchronize",
    "cudaEventSynchronize",
    "cudaDeviceSynchronize",
    "cudaMemcpy",
    "cudaFree",
)


def blocking_calls(events, span=None):
    """Counts the calls that stop the host, within each annotation named `span` or everywhere."""
    calls = [event for event in events if event.get("cat") == "cuda_runtime"]
    if not calls:
        raise ValueError("The profiler recorded no CUDA call.")
    if span is not None:
        # Match by time and not by thread, because backward runs on its own thread.
        spans = [e for e in events if e.get("cat") == "user_annotation" and e["name"] == span]
        if not spans:
            raise ValueError(f"The profiler recorded no span named {span!r}.")
        calls = [c for c in calls if any(0 <= c["ts"] - s["ts"] <= s["dur"] for s in spans)]
    downloads = {e["args"]["correlation"] for e in events if e.get("name") == PAGEABLE_DOWNLOAD}
    counts = Counter(call["name"] for call in calls if call["name"] in _BLOCKING)
    counts[PAGEABLE_DOWNLOAD] = sum(call["args"]["correlation"] in downloads for call in calls)
    return +counts


def profile(case, path):
    """The profiler's events for a second run of the case: the first loads kernels and allocates."""
    case.prepare()()
    statement = case.prepare()
    with torch.profiler.profile() as profiler:
        torch.cuda.synchronize()  # Outside the span. It proves that CUDA calls are being recorded.
        with torch.profiler.record_function(SPAN):
            statement()
    profiler.export_chrome_trace(str(path))
    return json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
