"""Lists what is left out when the simulator is compared with the CUDA build, and why.

docs/conformance.md has the same list.
"""

_SORTS = "For long rows, `mode` searches with Thrust kernels, and the host uses what they found."
_EIGHT_BIT = "It needs a card that multiplies 8-bit floats, and the CPU has no samples of it."
_OWN_KERNEL = "It runs CUDA source code that the caller wrote."
_NO_CPU_KERNEL = "It is a private operator with no CPU kernel to compute its values."

# By the name of an operator or a case, or by an operator's name and one sample's key.
NO_VERDICT = {
    "mode 5524fa92": _SORTS,
    "torch.arange(3000, device='cuda').mode()": _SORTS,
    "torch._scaled_mm": _EIGHT_BIT,
    "torch._scaled_mm_v2": _EIGHT_BIT,
}
_JITERATOR = "unary binary binary_return_by_ref 2inputs_2outputs 4inputs_with_extra_args"
NOT_SIMULATED = {
    **{f"jiterator_{form}": _OWN_KERNEL for form in _JITERATOR.split()},
    "torch.ops.aten._efficient_attention_forward": _NO_CPU_KERNEL,
    "torch.ops.aten._flash_attention_forward": _NO_CPU_KERNEL,
}
# Whether these wait depends on the version of torch.
CHANGED = {"normal", "combinations"}


def excuse(*names: str) -> bool:
    return any(name in NO_VERDICT or name in NOT_SIMULATED for name in names)
