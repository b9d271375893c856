"""Values for operators that have no CPU kernel, and placeholders that must not be zeros."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from hostwait.hollow import torch_private
from hostwait.hollow.values import shadow_memory
from hostwait.hollow.values.operators import Args, Kwargs, OperatorSchema

aten = torch.ops.aten

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward"}
# These have no CUDA kernel of their own. Below them are only cuDNN's operators, launches outside
# the dispatcher, or operators that seem to read an empty tensor. So values are computed from here.
COMPOSITES = tuple(
    f"aten::{name}"
    for name in (
        *("copy_", "convolution", "convolution_backward"),
        *("mv", "cummax", "cummin", "ldexp.Tensor"),
    )
)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Any,
    returns_log_sumexp: bool,
    dropout: float = 0.0,
    causal: bool = False,
    *_: Any,
    scale: Any = None,
) -> tuple[Tensor]:
    attend = torch.nn.functional.scaled_dot_product_attention
    return (attend(q, k, v, bias, dropout, causal, scale=scale, enable_gqa=True),)


def _flash_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any, scale: Any = None) -> Any:
    return _attention(q, k, v, None, False, *options, scale=scale)


def _batch_norm_backward(
    source: Tensor, gradient: Tensor, *statistics: Any
) -> tuple[Tensor, Tensor, Tensor]:
    *tensors, epsilon, _ = statistics
    return aten.native_batch_norm_backward(gradient, source, *tensors, True, epsilon, [True] * 3)


_ON_CPU: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _flash_attention,
    "_scaled_dot_product_efficient_attention": _attention,
    "_scaled_dot_product_cudnn_attention": _attention,
    "cudnn_batch_norm": aten.native_batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
}


@cache
def on_cpu(operator: OperatorSchema) -> Callable[..., Any] | None:
    """Returns a CPU function for the operator. Results that it leaves out are placeholders."""
    if operator.name in _ON_CPU:
        return _ON_CPU[operator.name]
    if torch_private.has_kernel_for(operator.op.name(), "CPU"):
        return operator.call
    return torch_private.decomposition_of(operator.op)


def _all_true(operator: OperatorSchema, args: Args, kwargs: Kwargs, results: list[Tensor]) -> None:
    """Programs assert that all of something holds, and stop if it does not."""
    if shadow_memory.is_small(results[0]):
        shadow_memory.write(results[0], torch.ones((), dtype=torch.bool, device=shadow_memory.HOST))


def _round_robin(
    operator: OperatorSchema, args: Args, kwargs: Kwargs, results: list[Tensor]
) -> None:
    """Writes round-robin indices, so that a mixture-of-experts router uses all its experts."""
    source, indices = args[0], results[1]
    if source.dim() and indices.numel() and shadow_memory.is_small(indices):
        dim = operator.argument("dim", args, kwargs)
        dim = -1 if dim is None else dim
        turns = torch.arange(indices.numel(), device=shadow_memory.HOST) % source.shape[dim]
        shadow_memory.write(indices, turns.view(indices.movedim(dim, -1).shape).movedim(-1, dim))
        shadow_memory.mark_routed([indices])


NONZERO_PLACEHOLDERS = {"all": _all_true, "topk": _round_robin, "sort": _round_robin}
