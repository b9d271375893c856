"""The simulated GPU. docs/simulator.md says how it works."""

from hostwait.simulator.core.tensor import host_copy
from hostwait.simulator.session import (
    active,
    clock_ms,
    device_work,
    finish_queued_work,
    fresh,
    host_work,
    list_devices,
    recording,
    simulate,
    size_devices,
)

__all__ = [
    "active",
    "clock_ms",
    "device_work",
    "finish_queued_work",
    "fresh",
    "host_copy",
    "host_work",
    "list_devices",
    "recording",
    "simulate",
    "size_devices",
]
