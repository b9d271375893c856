"""Replacements for torch.cuda's Stream, Event and device context managers."""

from __future__ import annotations

from typing import Any, Self

import torch

from hostwait.rules import general
from hostwait.simulator.core.device_names import (
    CUDA_DEVICES,
    ReplacementType,
    chosen_index,
    index_of,
    not_simulated,
)
from hostwait.simulator.core.machine import machine, numbers
from hostwait.simulator.ops import backward
from hostwait.trace import costs, log

_HostStream, _HostEvent = torch.Stream, torch.Event
_LEAST_PRIORITY, _GREATEST_PRIORITY = 0, -3


class Stream:
    """A queue of work. Work on different streams may overlap."""

    device_type = 1  # CUDA's number among torch's device types.

    def __init__(
        self, device: Any = None, priority: int = 0, *, queue: log.Stream | None = None, **ids: int
    ) -> None:
        if ids:  # Another object for a stream that exists.
            queue = ids["device_index"], ids["stream_id"]
        self._queue = queue or machine.new_stream(chosen_index(device))
        self._contexts: list[StreamContext] = []
        self.device_index = self._queue[0]
        self.device = CUDA_DEVICES[self.device_index]
        self.stream_id = self.cuda_stream = self.native_handle = self._queue[1]
        self.priority = max(_GREATEST_PRIORITY, min(priority, _LEAST_PRIORITY))

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return _LEAST_PRIORITY, _GREATEST_PRIORITY

    def synchronize(self) -> None:
        machine.wait(general.SYNCHRONIZE_STREAM, "Stream.synchronize", stream=self._queue)

    def query(self) -> bool:
        return machine.poll(stream=self._queue)

    def wait_event(self, event: Event) -> None:
        machine.spend(costs.POLL)
        if event.cuda_event:
            event._refuse_external(self)
            machine.stream_wait_event(self._queue, event._number)

    def wait_stream(self, stream: Stream) -> None:
        machine.spend(2 * costs.POLL)
        machine.stream_wait_stream(self._queue, stream._queue)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def is_capturing(self) -> bool:
        return machine.is_capturing(self._queue)

    def __enter__(self) -> Self:
        self._contexts.append(StreamContext(self))
        self._contexts[-1].__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._contexts.pop().__exit__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other._queue == self._queue

    def __hash__(self) -> int:
        return hash(self._queue)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A marker in a stream, done when everything queued before it is."""

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self._timed, self._is_external = enable_timing, external
        self._is_captured = False  # Then it only orders a graph's kernels, and is never done.
        self._number = next(numbers)
        self._done_at = 0.0
        self.device: Any = None
        self.cuda_event = 0  # Its handle, once it has been recorded.

    def __del__(self) -> None:
        if machine is not None and hasattr(self, "_number"):
            machine.forget(self._number)

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        if self.cuda_event and self.device != stream.device:
            raise RuntimeError(
                f"Event device {self.device.index} does not match recording stream's device "
                f"{stream.device_index}."
            )
        self._refuse_external(stream)
        machine.spend(costs.POLL)
        machine.record(self._number, stream._queue)
        self._is_captured = stream.is_capturing()
        self._done_at = machine.clock.events.get(self._number, 0.0)
        self.device, self.cuda_event = stream.device, self._number

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current_stream()).wait_event(self)

    def query(self) -> bool:
        self._refuse_captured()
        return not self.cuda_event or machine.poll(event=self._number)

    def synchronize(self) -> None:
        self._refuse_captured()
        if self.cuda_event:
            machine.wait(general.SYNCHRONIZE_EVENT, "Event.synchronize", event=self._number)

    def elapsed_time(self, end_event: Event) -> float:
        """The simulated milliseconds from this event to `end_event`."""
        both = (self, end_event)
        if not all(event._timed for event in both):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not all(event.cuda_event for event in both):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        for event in both:
            event._refuse_captured()
        # Events of an earlier simulation are unknown to this clock, and count as done.
        if any(machine.now < machine.clock.events.get(event._number, 0) for event in both):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return (end_event._done_at - self._done_at) / 1000

    def _refuse_captured(self) -> None:
        if self._is_captured:
            what = "operation not permitted on an event last recorded in a capturing stream"
            if machine.capture is not None:
                machine.capture.forbid(what)
            raise torch.AcceleratorError(f"CUDA error: {what}")

    def _refuse_external(self, stream: Stream) -> None:
        if self._is_external and stream.is_capturing():
            raise not_simulated("an external event in a CUDA graph")

    def __repr__(self) -> str:
        return f"<torch.cuda.Event {'simulated' if self.cuda_event else 'uninitialized'}>"


class AnyStream(metaclass=ReplacementType):
    """torch.Stream, which is for any type of device."""

    kinds = (_HostStream, Stream)

    def __new__(cls, device: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_simulated = device is None or index_of(device) is not None
        return (Stream if is_simulated else _HostStream)(device, *args, **kwargs)


class AnyEvent(metaclass=ReplacementType):
    """torch.Event, whose first argument is a device."""

    kinds = (_HostEvent, Event)

    def __new__(cls, device: Any = None, **flags: bool) -> Any:
        if device is not None and index_of(device) is None:
            return _HostEvent(device, **flags)
        event = Event(**flags)
        event.device = torch.device("cuda")
        return event


class DeviceGuard:
    """torch.cuda.device: chooses which GPU "cuda" means. None or a negative index does nothing."""

    def __init__(self, device: Any) -> None:
        idle = device is None or (isinstance(device, int) and device < 0)
        self.idx = -1 if idle else chosen_index(device)

    def __enter__(self) -> None:
        self.prev_idx = machine.selected.device
        set_device(self.idx)

    def __exit__(self, *error: object) -> None:
        machine.selected.device = self.prev_idx


class GuardOf(DeviceGuard):
    def __init__(self, obj: Any) -> None:
        super().__init__(obj.get_device() if obj.is_cuda else None)


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self._outer = current_stream(self.stream.device), current_stream()
            set_stream(self.stream)
            machine.name_stream(self.stream._queue)

    def __exit__(self, *error: object) -> None:
        if self.stream is not None:
            for stream in self._outer:
                set_stream(stream)


def set_device(device: Any) -> None:
    named = torch.device(device) if isinstance(device, str) else device
    if named is None or (getattr(named, "type", "") == "cuda" and named.index is None):
        raise ValueError(
            f"Expected a torch.device with a specified index or an integer, but got:{device}"
        )
    if not (isinstance(device, int) and device < 0):
        machine.selected.device = chosen_index(device)


def current_stream(device: Any = None) -> Stream:
    return Stream(queue=machine.selected.queues[chosen_index(device)])


def default_stream(device: Any = None) -> Stream:
    return Stream(queue=(chosen_index(device), 0))


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        machine.selected.device = stream.device_index
        backward.select(stream._queue)


def synchronize(device: Any = None) -> None:
    machine.wait(general.SYNCHRONIZE_DEVICE, "synchronize", device=chosen_index(device))
