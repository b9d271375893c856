"""torch.autocast("cuda") for the simulated device.

CUDA's autocast kernels ignore tensors that are not really on CUDA. So each of those operators gets
a kernel here, on an unused dispatch key that is turned on and off together with CUDA's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from hostwait.simulator import torch_private
from hostwait.simulator.core.tensor import DeviceTensor
from hostwait.simulator.ops.operators import registered_for
from hostwait.simulator.torch_private import DispatchKey, OpOverload
from hostwait.tensors import tensors_in

_KEY = DispatchKey.AutocastIPU  # type: ignore[attr-defined]
_clear_own_cache = torch.clear_autocast_cache
_casts: dict[int, torch.Tensor] = {}  # By the id of the weight.

# torch tells which operators autocast, but not how. These lists follow ATen/autocast_mode.h, and
# a test compares them with it. Every other such operator runs in float32.
LOWER_PRECISION = {
    *("_convolution", "convolution", "conv1d", "conv2d", "conv3d", "conv_tbc", "prelu"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("cudnn_convolution", "cudnn_convolution_transpose", "_cudnn_rnn", "miopen_rnn"),
    *("linear", "matmul", "mm", "mv", "bmm", "addmm", "addmv", "addr", "addbmm", "baddbmm"),
    *("einsum", "chain_matmul", "linalg_multi_dot", "linalg_vecdot"),
    *("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
    *("_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"),
    *("scaled_dot_product_attention", "_scaled_dot_product_flash_attention"),
}
FLOAT32_BY_DEFAULT = {
    *("sum", "prod", "cumsum", "cumprod", "softmax", "log_softmax"),
    *("linalg_vector_norm", "linalg_matrix_norm"),
}
WIDEST = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "tensordot"),
    *("grid_sampler", "index_put", "scatter_add"),
}


def _is_eligible(value: Any) -> bool:
    return (
        isinstance(value, DeviceTensor)
        and value.is_floating_point()
        and value.dtype != torch.float64
    )


def cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) in (list, tuple):
        return type(value)(cast(item, dtype) for item in value)
    if not _is_eligible(value):
        return value
    if not _is_cached(value, dtype):
        return value.to(dtype)
    if id(value) not in _casts:
        with torch.enable_grad():  # A later use in the block may need the gradient.
            _casts[id(value)] = value.to(dtype)  # Its graph keeps `value` and so its id alive.
    return _casts[id(value)]


def _is_cached(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether the cast is cached. As on CUDA, it is reused even after the weight has changed."""
    return (
        tensor.requires_grad
        and tensor.is_leaf
        and tensor.dtype == torch.float32 != dtype == torch.get_autocast_dtype("cuda")
        and tensor._base is None
        and torch.is_autocast_cache_enabled()
        and not torch.is_inference_mode_enabled()
    )


def clear_cache() -> None:
    """Replaces torch.clear_autocast_cache, which the outermost autocast block calls at its end."""
    _casts.clear()
    _clear_own_cache()


def _dtype_for(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The dtype that the operator's tensors are cast to, or None."""
    name = op.overloadpacket.__name__
    lower = torch.get_autocast_dtype("cuda")
    if name in LOWER_PRECISION:
        return lower
    if name in WIDEST:
        dtypes = {tensor.dtype for tensor in tensors_in(args) if _is_eligible(tensor)}
        return lower if dtypes == {lower} else torch.float32
    if name in FLOAT32_BY_DEFAULT:
        has_dtype = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
        return None if has_dtype else torch.float32
    if name == "binary_cross_entropy" and isinstance(args[0], DeviceTensor):
        raise RuntimeError(
            "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
            "Use binary_cross_entropy_with_logits or torch.nn.BCEWithLogitsLoss."
        )
    return torch.float32


def _kernel(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    with torch_private.PreserveDispatchKeyGuard(), torch_private.DisableTorchFunction():
        _set_key(False)  # The operators that this one calls are not cast again.
        dtype = _dtype_for(op, args, kwargs)
        if dtype is not None:
            args = cast(args, dtype)
            kwargs = {name: cast(value, dtype) for name, value in kwargs.items()}
        return op(*args, **kwargs)


def _set_key(on: bool) -> None:
    torch_private.tls_set_dispatch_key_included(_KEY, on)
    torch_private.tls_set_dispatch_key_excluded(_KEY, not on)


def resumed() -> AbstractContextManager[None]:
    """Lets autocast see the calls made in __torch_dispatch__, where torch has turned it off."""
    is_on = torch_private.tls_is_dispatch_key_included(_KEY)
    return torch_private.SetExcludeDispatchKeyGuard(_KEY, not is_on)


@contextmanager
def switch() -> Iterator[Callable[..., None]]:
    """Yields a replacement for torch.set_autocast_enabled. Its first use registers the kernels."""
    set_enabled = torch.set_autocast_enabled
    libraries: list[torch.library.Library] = []

    def set_autocast_enabled(*args: Any) -> None:
        set_enabled(*args)
        on = torch.is_autocast_enabled("cuda")
        if on and not libraries:
            libraries.extend(torch.library.Library(space, "IMPL") for space in ("_", "aten"))
            libraries[0].fallback(torch.library.fallthrough_kernel, _KEY.name)
            for op in registered_for("AutocastCUDA"):
                libraries[1].impl(op, partial(_kernel, op), _KEY.name)
        _set_key(on)

    with ExitStack() as undo:
        undo.callback(lambda: [library._destroy() for library in libraries])
        undo.callback(_set_key, False)
        undo.callback(_casts.clear)
        yield set_autocast_enabled
