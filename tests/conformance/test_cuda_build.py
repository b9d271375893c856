"""Searches the machine code of torch's CUDA build for functions that make the host wait.

The other tests cover only operators that somebody thought of. This one finds the rest, and needs no
GPU. Run it with `-m trial` before supporting a new version of torch.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from hostwait import rules

LIBRARIES = [
    Path(torch.__file__).with_name("lib") / name
    for name in ("libtorch_cuda.so", "libtorch_cuda_linalg.so")
]
# Names stay mangled: "6Tensor4item" is Tensor::item.
BLOCKING_CALL = (
    r"(call|jmp) .*<(cuda(Stream|Device|Event)Synchronize|cudaMemcpy@|[A-Za-z0-9_]*"
    r"(6Tensor4item|4_ops4item4call|6Tensor3cpu|6Tensor4cuda|10TensorBase2to|device_synchronize))"
)

# Part of a function's name, and an operator in the rule that covers it.
COVERED = {
    "_local_scalar_dense_cuda": "x.item()",
    "copy_kernel_cuda": "x.cpu()",
    "cuda_equal": "equal",
    "masked_fill__cuda": "masked_fill.Tensor",
    "_histc_cuda_template": "histc",
    "calculate_mode": "mode",
    "searchsorted_pre_check": "searchsorted",
    "ctc_loss_gpu_template": "_ctc_loss",
    "ctc_loss_backward_gpu_template": "_ctc_loss_backward",
    "nonzero_cuda_out_impl": "nonzero",
    "compute_unique|unique_cuda_template": "_unique2",
    "unique_dim_cuda_template": "unique_dim",
    "_bincount_cuda_template": "bincount",
    "repeat_interleave_cuda": "repeat_interleave.Tensor",
    "bernoulli_kernel": "bernoulli_.Tensor",
    "ldl_solve_cusolver": "linalg_ldl_solve",
    "lu_factor_batched_magma": "linalg_lu_factor_ex",
    "fused_moving_avg_obs_fake_quant_cuda": "_fused_moving_avg_obs_fq_helper",
    "_grouped_mm_fallback": "_grouped_mm",
}
SET_ASIDE = {
    "reads a tensor only if it is on the host": r"_fused_\w+_kernel_cuda_|foreach_tensor_(mul|div)",
    "runs on a first call": "get_dropout_state|TuningCache|tunable|cudnn_frontend|CaptureState",
    "is a request to wait": "[Ss]ynchronize|SyncStream|CUDAMethods|_Function_handler",
    "belongs to MAGMA, a back end that is not the default": "[Mm]agma|lu_solve_kernel",
    "is for sparse, quantized or 8-bit tensors": "[Ss]parse|compute_pool_max|get_offsets"
    "|search_end_matrix|check_zero_points|jagged|scaled_gemm",
    "is called only by the functions above": "thrust|3cub",
    "is not an operator": "c10d|nccl|gloo|tensorpipe|5torch|CUDAGraph",
}


def blocking_functions(library):
    disassembly = subprocess.Popen(
        ["objdump", "--disassemble", "--no-show-raw-insn", "--section=.text", library],
        stdout=subprocess.PIPE,
    )
    with disassembly:
        lines = subprocess.check_output(
            ["grep", "-E", f">:$|{BLOCKING_CALL}"],
            stdin=disassembly.stdout,
            text=True,
        ).splitlines()
    function = None
    for line in lines:
        if line.endswith(">:"):
            function = line[line.index("<") + 1 : -2]
        elif "+0x" not in line:  # That is a jump within a function.
            yield function


@pytest.mark.trial
@pytest.mark.skipif(
    not (LIBRARIES[0].exists() and shutil.which("objdump")),
    reason="needs objdump and a CUDA build of torch for Linux",
)
def test_every_function_that_stops_the_host_is_accounted_for():
    found = {function for library in LIBRARIES for function in blocking_functions(library)}
    known = re.compile("|".join([*COVERED, *SET_ASIDE.values()]))
    assert sorted(function for function in found if not known.search(function)) == []
    assert [part for part in COVERED if not any(re.search(part, name) for name in found)] == []


def test_the_functions_that_count_as_covered_have_rules():
    ops = {
        op for rule in rules.ALL_RULES if rule.kind is not None or rule.unknown for op in rule.ops
    }
    assert set(COVERED.values()) <= ops
