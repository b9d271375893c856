"""Finds what the hollow runtime needs, and compiles it into the user's cache. Imports no torch."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from hostwait.errors import UserError
from hostwait.hollow.driver import stubs
from hostwait.installation import cache_folder

DRIVER = "libcuda.so.1"
MANAGEMENT = "libnvidia-ml.so.1"

_NATIVE = Path(__file__).with_name("native")
_CUDA = "13"
_INSTALL = "In a new virtual environment, run: pip install torch==2.14.1"
# Where the wheels that torch depends on keep their headers. Only Triton's has the crt/ folder.
_INCLUDES = {
    "nvidia": (f"cu{_CUDA}/include", "cudnn/include", "nccl/include"),
    "triton": ("backends/nvidia/include",),
}
_STUBBED = (
    *("cuda.h", "cuda_runtime_api.h", "cublas_v2.h", "cublasLt.h"),
    *("cusolverDn.h", "cusparse.h", "cufftXt.h", "cudnn.h", "nccl.h"),
)
_NEEDED = (*_STUBBED, "crt/host_defines.h")


def missing() -> str | None:
    """Returns what this machine lacks for the hollow runtime and how to get it, or None."""
    if sys.platform != "linux":
        return (
            "The hollow runtime needs Linux. Use WSL or a Linux container, "
            "or leave out --hollow to use the simulator, which runs anywhere."
        )
    problems = [_torch_problem()]
    if not _compiler():
        problems.append(
            "The hollow runtime needs a C compiler, and found none. "
            "Install gcc (on Debian or Ubuntu: apt install gcc), or name one in CC."
        )
    return "\n".join(filter(None, problems)) or None


def _torch_problem() -> str | None:
    needs = f"The hollow runtime needs torch's CUDA {_CUDA} build, though no GPU or driver"
    version = _torch_version()
    if not version:
        return f"{needs}, and torch is not installed. {_INSTALL}"
    cuda = re.search(r"^cuda\b.*= ['\"](\d+)", version, re.MULTILINE)
    if not cuda:
        return f"{needs}, and this torch was built without CUDA. {_INSTALL}"
    if cuda[1] != _CUDA:
        return f"{needs}. It does not work with this torch's CUDA {cuda[1]}. {_INSTALL}"
    absent = [name for name in _NEEDED if not _header(name)]
    if absent:
        return (
            "The hollow runtime is compiled against the headers in the nvidia and triton packages "
            f"that pip installs with torch, and did not find {', '.join(absent)}. {_INSTALL}"
        )
    return None


def _folders(package: str) -> list[Path]:
    spec = find_spec(package)
    return [Path(folder) for folder in (spec.submodule_search_locations or [])] if spec else []


def _torch_version() -> str:
    """The text of torch/version.py."""
    files = [folder / "version.py" for folder in _folders("torch")]
    return next((file.read_text() for file in files if file.is_file()), "")


def _includes() -> list[Path]:
    return [
        folder / part
        for package, parts in _INCLUDES.items()
        for folder in _folders(package)
        for part in parts
    ]


def _header(name: str) -> Path | None:
    return next((folder / name for folder in _includes() if (folder / name).is_file()), None)


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    choices = [named] if named else [["gcc"], ["clang"], ["cc"]]
    return next((command for command in choices if shutil.which(command[0])), [])


def kernel_cache() -> Path:
    """Where Inductor and Triton keep what they compile for the hollow runtime."""
    folder = cache_folder() / "hollow-kernels"
    folder.mkdir(exist_ok=True)
    return folder


def built() -> Path:
    """The folder that holds the two libraries. The first call compiles them, in a few seconds."""
    if problem := missing():
        raise UserError(problem)
    folder = cache_folder() / f"hollow-{_fingerprint()}"
    if (folder / DRIVER).is_file():
        return folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _compile(Path(scratch))
            # Another process may be building too. The driver is last: it marks a finished build.
            for name in (MANAGEMENT, "libcuda.so", DRIVER):
                os.replace(Path(scratch, name), folder / name)
    except OSError as error:
        raise UserError(
            f"The hollow runtime could not be written to {folder}: {error.strerror}. "
            "Set HOSTWAIT_CACHE to a folder that you can write to."
        ) from error
    return folder


def _fingerprint() -> str:
    digest = hashlib.sha256(
        repr((_torch_version(), platform.machine(), platform.libc_ver())).encode()
    )
    headers = filter(None, map(_header, ("cudnn_version.h", "nccl.h")))
    for file in (*sorted(_NATIVE.glob("*.[ch]")), Path(stubs.__file__), Path(__file__), *headers):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _compile(folder: Path) -> None:
    includes = [f"-I{path}" for path in (_NATIVE, *_includes())]
    wanted = "".join(f"#include <{name}>\n" for name in _STUBBED)
    # No wheel has a header for these two functions. The macro expands to NCCL's version.
    wanted += "int cudaProfilerStart(void); int cudaProfilerStop(void); NCCL_VERSION_CODE"
    # The headers of the small floating-point types need a toolkit, and declare nothing of use.
    skipped = [f"-D__CUDA_{name}_H__" for name in ("FP16", "BF16", "FP8")]
    declarations = _run("-E", "-P", *skipped, *includes, "-x", "c", "-", text=wanted)
    (folder / "stubs.c").write_text(stubs.source(declarations))
    nccl = f"-DHOLLOW_NCCL_VERSION={declarations.split()[-1]}"
    sources = [file for file in sorted(_NATIVE.glob("*.c")) if file.name != "nvml.c"]
    shared = ("-shared", "-fPIC", "-w", "-std=gnu11", *includes)
    driver, management = folder / DRIVER, folder / MANAGEMENT
    sources.append(folder / "stubs.c")
    _run(*shared, nccl, *sources, "-pthread", "-ldl", f"-Wl,-soname,{DRIVER}", "-o", driver)
    _run(*shared, _NATIVE / "nvml.c", driver, f"-Wl,-soname,{MANAGEMENT}", "-o", management)
    (folder / "libcuda.so").symlink_to(DRIVER)  # Triton links its launchers with -lcuda.


def _run(*arguments: str | Path, text: str = "") -> str:
    command = [*_compiler(), *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UserError(
            f"{command[0]} could not compile the hollow runtime. It needs the C library's headers "
            f"(on Debian or Ubuntu: apt install libc6-dev). It said:\n{done.stderr[-2000:]}"
        )
    return done.stdout
