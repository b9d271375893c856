"""Logs the host's reads and writes of pinned memory, which can race with a non-blocking copy."""

import re
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from hostwait.simulator.core.machine import machine
from hostwait.simulator.core.tensor import DeviceTensor, is_pinned, regions, unobserved
from hostwait.tensors import tensors_in
from hostwait.trace import sites
from hostwait.trace.log import Touch

_NO_DATA_ACCESS = {
    *("__get__", "__set__", "__len__", "__hash__", "size", "dim", "numel", "nelement", "stride"),
    *("element_size", "data_ptr", "storage_offset", "untyped_storage", "get_device", "type"),
    *("is_pinned", "is_contiguous", "is_floating_point", "is_complex", "is_inference"),
    *("requires_grad_", "detach_", "t_", "transpose_", "squeeze_", "unsqueeze_", "as_strided_"),
}
_MAX_WATCHES = 8  # Each is compared at every upload and every wait.
_TOO_MANY = f"Writes through NumPy are seen for only {_MAX_WATCHES} uploads at a time."
_ASSIGNING = re.compile(r"__i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift)__|.*[^_]_")


def called(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
    """Logs what a torch call on the host read from or wrote to pinned memory."""
    if name in _NO_DATA_ACCESS or name.endswith("_like") or name.startswith("new_"):
        return
    given = [*args, *(value for key, value in kwargs.items() if key != "out")]
    if not any(map(is_pinned, tensors_in([*given, kwargs.get("out")]))):
        return
    written, read = [kwargs.get("out")], given
    if name == "__setitem__":
        written, read = [_part(*args[:2])], given[1:]
    elif _ASSIGNING.fullmatch(name):
        written, read = given[:1], given[1:]
    elif name == "__getitem__" and not isinstance(args[1], Tensor):
        read = [_part(*args[:2])]
    results = tensors_in([result])
    if name in ("to", "cuda", "copy_", "__setitem__", "type_as", "as_tensor") and any(
        isinstance(tensor, DeviceTensor) for tensor in (*results, *given)
    ):
        return  # The copy itself is in the log, on its stream.
    reads = regions(tensor for tensor in _pinned(read) if not _is_viewed(tensor, results))
    writes = regions(_pinned(written))
    if reads or writes:
        machine.emit(Touch(sites.here(), reads, writes))


def share_with_numpy(tensor: Tensor, array: Any) -> None:
    """Records that a NumPy array shares this memory. torch cannot see what NumPy does with it."""
    if is_pinned(tensor):
        storage = vars(tensor.untyped_storage())
        storage["_numpy_site"] = sites.here()
        storage.setdefault("_arrays", weakref.WeakValueDictionary())[id(array)] = array
        machine.unseen_reads.pop(storage["_pinned_block"], None)  # This read is in the log.
        _report_unchecked(storage)


def _report_unchecked(storage: dict[str, Any]) -> None:
    upload = storage.get("_unwatched_upload")
    if upload and storage["_arrays"] and not machine.races.is_done(*upload):
        machine.report_unknown_race(storage["_numpy_site"], _TOO_MANY)


def downloading(target: Tensor) -> None:
    storage = vars(target.untyped_storage())
    if storage.get("_arrays"):
        machine.unseen_reads[storage["_pinned_block"]] = sites.here()


def uploading(source: Tensor, device: int) -> None:
    """Saves the bytes of an upload's source if NumPy shares it, to detect a later write."""
    storage = vars(source.untyped_storage()) if is_pinned(source) else {}
    if "_numpy_site" not in storage:
        return
    machine.check_numpy_writes()
    site, stream = storage["_numpy_site"], machine.selected.queues[device]
    if len(machine.numpy_checks) == _MAX_WATCHES:
        machine.numpy_checks.popleft()(giving_up=True)
    machine.flush()
    upload = machine.races.launches(stream) + 1
    version, values = _version_of(source), _bytes_of(source)

    def is_finished(giving_up: bool = False) -> bool:
        if giving_up:
            storage["_unwatched_upload"] = stream, upload
            _report_unchecked(storage)
            return True
        with unobserved():
            # If torch wrote to it, that is in the log.
            if machine.races.is_done(stream, upload) or _version_of(source) != version:
                return True
            if _bytes_of(source) == values:
                return False
            machine.emit(Touch(site, (), regions([source])))
            return True

    machine.numpy_checks.append(is_finished)


def _version_of(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _bytes_of(tensor: Tensor) -> bytes:
    with unobserved():
        return tensor.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()


def _pinned(values: Iterable[Any]) -> Iterable[Tensor]:
    return filter(is_pinned, tensors_in(values))


def _part(tensor: Tensor, index: Any) -> Tensor:
    """`tensor[index]` if that is a view, and otherwise all of the tensor."""
    if not is_pinned(tensor):
        return tensor
    with torch.no_grad():
        parts = index if type(index) is tuple else (index,)
        plain = all(part is None or type(part) in (int, slice, type(...)) for part in parts)
        return tensor[index] if plain else tensor


def _is_viewed(tensor: Tensor, results: list[Tensor]) -> bool:
    return (
        bool(results)
        and is_pinned(results[0])
        and (results[0].untyped_storage() is tensor.untyped_storage())
    )
