"""Keeps the checkpoints of a full-size model small.

A placeholder is written as a hole in the file, so a huge checkpoint costs neither time nor disk.
"""

import io
import json
import os
import struct
from functools import wraps
from typing import Any

import torch

from hostwait.hollow import torch_private
from hostwait.hollow.values import shadow_memory
from hostwait.imports import when_imported


def install() -> None:
    class Writer(torch_private.FileWriter):
        """The writer of torch.save, torch.export.save and torch.package."""

        def __init__(self, file: Any, *args: Any, **kwargs: Any) -> None:
            is_file = isinstance(file, io.BufferedWriter | io.BufferedRandom) and file.seekable()
            self.can_seek = is_file or isinstance(file, str)
            super().__init__(file, *args, **kwargs)

        def write_record(self, name: str, data: Any, size: int) -> None:
            if self.can_seek and shadow_memory.is_host_placeholder(data):
                self.write_record_metadata(name, size)
            else:
                super().write_record(name, data, size)

    setattr(*torch_private.FILE_WRITER, Writer)
    when_imported("safetensors.torch", _patch_safetensors)


def _patch_safetensors(module: Any) -> None:
    original = module.save_file

    @wraps(original)
    def save_file(tensors: Any, filename: Any, metadata: dict[str, str] | None = None) -> None:
        if not isinstance(tensors, dict) or all(map(_needs_no_hole, tensors.values())):
            return original(tensors, filename, metadata)
        names = {dtype: name for name, dtype in module._TYPES.items()}
        on_host = {key: tensor.detach().cpu() for key, tensor in tensors.items()}
        _write_with_holes(on_host, filename, metadata, names)

    module.save_file = save_file


def _needs_no_hole(tensor: Any) -> bool:
    """Whether it has values to write, or is something that safetensors should refuse itself."""
    if not isinstance(tensor, torch.Tensor) or tensor.layout is not torch.strided:
        return True
    if shadow_memory.is_small(tensor) or not tensor.is_contiguous():
        return True
    return not tensor.is_cuda and not shadow_memory.is_host_placeholder(tensor)


def _write_with_holes(
    tensors: dict[str, torch.Tensor], path: Any, metadata: Any, names: dict[torch.dtype, str]
) -> None:
    """The safetensors format: the length of a JSON header, the header, and the data end to end."""
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)  # For alignment.
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for key, tensor in ordered:
        start, end = end, end + tensor.nbytes
        header[key] = dict(dtype=names[tensor.dtype], shape=tensor.shape, data_offsets=(start, end))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, tensor in ordered:
            if shadow_memory.is_host_placeholder(tensor):
                file.seek(tensor.nbytes, os.SEEK_CUR)
            elif tensor.numel():
                file.write(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
        file.truncate()
