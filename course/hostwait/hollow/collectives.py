"""Runs a distributed job as one of its ranks. The others are taken to hold what this one holds."""

import os
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hostwait.hollow import twins
from hostwait.hollow.kernels import Kernel, override
from hostwait.hollow.machine import machine
from hostwait.hollow.values import plainly
from hostwait.imports import when_imported
from hostwait.trace import costs

ALONE = "HOSTWAIT_ONE_RANK_OF"  # Set in the one process that stands for a whole job.


def install() -> None:
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        if name.startswith("c10d::") and name != "c10d::check_for_nan":
            override(getattr(torch.ops.c10d, name[6:]).default, "CUDA", _collective)
    when_imported(
        "torch.distributed.launcher.api", lambda api: setattr(api, "launch_agent", _launch_one)
    )
    if ALONE in os.environ:
        _meet_nobody()


def _launch_one(config: Any, entry: Callable[..., Any] | str, args: list[Any], **_: Any) -> dict:
    """Takes the place of torchrun's agent."""
    size = config.nproc_per_node * config.max_nodes
    names = dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), 0) | {
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE", ALONE), size),
        "LOCAL_WORLD_SIZE": config.nproc_per_node,
        "GROUP_WORLD_SIZE": config.max_nodes,
        "ROLE_NAME": config.role,
        "MASTER_ADDR": "localhost",  # Nothing connects to it.
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RUN_ID": config.run_id or "none",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    os.environ.update({name: str(value) for name, value in names.items()})
    if not isinstance(entry, str):
        _meet_nobody()
        return {0: entry(*args)}
    status = subprocess.call([entry, *(str(arg).replace("${local_rank}", "0") for arg in args)])
    if status:
        sys.exit(status if status > 0 else 128 - status)
    return {0: None}


def _meet_nobody() -> None:
    rendezvous: Any = import_module("torch.distributed.rendezvous")
    c10d: Any = dist.distributed_c10d
    store, make_group = dist.HashStore(), c10d._new_process_group_helper
    rendezvous._create_c10d_store = lambda *args, **kwargs: store

    def without_gloo(size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kw: Any) -> Any:
        """Gloo would wait for ever for the other ranks. torch's fake backend does not."""
        if "gloo" in backend:
            import_module("torch.testing._internal.distributed.fake_pg")
            backend = dist.Backend(backend.replace("gloo", "fake"))
        return make_group(size, rank, ranks, backend, *args, **kw)

    c10d._new_process_group_helper = without_gloo


def _collective(op: Any, original: Kernel) -> Kernel:
    name = op._schema.name.removeprefix("c10d::").strip("_")
    names = [argument.name for argument in op._schema.arguments]

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(names, args, strict=False)) | kwargs
        with machine.calling(name) as call, torch._C.DisableTorchFunction():
            group = dist.ProcessGroup.unbox(named["process_group"])
            machine.runtime.group_size.value = group.size()
            result = original(keys, *args, **kwargs)
            outputs = twins.tensors_in(args[:1])
            call.duration = costs.kernel_time(sum(tensor.nbytes for tensor in outputs))
            machine.drain()
            is_root = name == "broadcast" and named["root_rank"] == group.rank()
            if name not in ("send", "barrier") and not is_root:
                with plainly():
                    _receive(outputs, twins.tensors_in(args[1:2]) or outputs, group, named)
        return result

    return kernel


def _receive(outputs: list[Tensor], inputs: list[Tensor], group: Any, named: dict) -> None:
    size, rank = group.size(), group.rank()
    if machine.capture or not all(map(twins.is_small, (*outputs, *inputs))):
        for output in outputs:
            twins.spoil(output)
        return
    summing: Any = dist.ReduceOp.SUM
    sums = "reduce_op" in named and named["reduce_op"].op() == int(summing)
    true = size == 1 and all(map(twins.is_true, inputs))
    sent = [twins.read(tensor).clone() for tensor in inputs]
    for number, output in enumerate(outputs):
        # Many outputs for an input are a gather, and many inputs for an output a scatter.
        share = len(sent) / len(outputs)
        values = sent[int(number * share) + (rank if share > 1 else 0)].flatten()
        count = output.numel()
        if not count or not len(values):
            twins.spoil(output)
            continue
        if len(values) == size * count:
            values = values[rank * count :]
        values = values.repeat(-(-count // len(values)))[:count].view(output.shape)
        twins.write(output, values * size if sums else values, true)
