"""Whether one of CUDA's fused attention kernels takes a call, on a card such as the A100."""

from typing import Any

import torch
from torch import Tensor

_HALVES = (torch.float16, torch.bfloat16)


def is_fusable(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> bool:
    """Only the kernels that are enabled count. Otherwise CUDA builds the whole matrix of scores."""
    three = (query, key, value)
    if query.dim() not in (3, 4) or not all(
        x.dim() == query.dim() and x.shape[:-3] == query.shape[:-3] and x.numel() for x in three
    ):
        return False
    if any(x.stride(-1) != 1 and x.size(-1) != 1 for x in three):
        return False
    dtype = query.dtype
    if torch.is_autocast_enabled("cuda") and dtype != torch.float64:
        dtype = torch.get_autocast_dtype("cuda")
    widths = {x.size(-1) for x in three}
    aligned = all(width * dtype.itemsize % 16 == 0 for width in widths)
    enabled = torch.backends.cuda
    flash = (
        dtype in _HALVES
        and attn_mask is None
        and len(widths) == 1
        and max(widths) <= 256
        and not (is_causal and query.size(-2) != key.size(-2))
    )
    efficient = dtype in (*_HALVES, torch.float32) and aligned
    cudnn = (
        dtype in _HALVES
        and aligned
        and max(widths) <= 128
        and key.size(-2) > 1
        and not (attn_mask is not None and attn_mask.requires_grad)
    )
    return (
        (flash and enabled.flash_sdp_enabled())
        or (efficient and enabled.mem_efficient_sdp_enabled())
        or (cudnn and enabled.cudnn_sdp_enabled())
    )
