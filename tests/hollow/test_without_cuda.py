"""What can be tested of the hollow runtime with no CUDA build: its messages, stubs and report."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hostwait import hollow
from hostwait.errors import UserError
from hostwait.hollow.driver import build, runtime, stubs
from hostwait.render.report import footprint
from hostwait.trace.footprint import Footprint, Holder, MemoryPurpose
from hostwait.trace.records import Site
from hostwait.trace.run import AuditedRun, Process
from hostwait.trace.trace import Trace

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the hollow runtime needs Linux")
NATIVE = Path(build.__file__).with_name("native")


@on_linux
@pytest.mark.parametrize(
    ("version", "says"),
    [
        (None, "torch is not installed"),
        ("cuda: Optional[str] = None\nhip: Optional[str] = '6.4'", "built without CUDA"),
        ("cuda: Optional[str] = '12.8'", "does not work with this torch's CUDA 12"),
        ("cuda: Optional[str] = '13.0'", "did not find cuda.h"),
    ],
)
def test_it_says_which_torch_to_install(tmp_path, monkeypatch, version, says):
    if version:
        (tmp_path / "version.py").write_text(version)
    monkeypatch.setattr(build, "_folders", lambda package: [tmp_path])
    with pytest.raises(UserError, match=f"{says}.*pip install torch"):
        hollow.start()
    assert not hollow.is_started()


@on_linux
def test_it_says_that_a_compiler_is_missing(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "needs a C compiler" in hollow.missing()


def test_it_says_that_it_needs_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "needs Linux" in hollow.missing()


def test_importing_it_leaves_torch_for_later():
    code = "import sys, hostwait.backend as b; b.select(True); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("text", "size"), [("24G", 24 << 30), ("1.5 gib", 3 << 29), ("500MB", 500 << 20)]
)
def test_sizes(text, size):
    assert hollow.parse_size(text) == size


@pytest.mark.parametrize("text", ["24", "", "0G", "-1G", "lots", "9999T", "1e3G"])
def test_bad_sizes(text):
    with pytest.raises(UserError, match="like 24G"):
        hollow.parse_size(text)


def private_names(source):
    """Finds underscore attributes of other objects, and private torch names in any text."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "os", "sys"):
            yield from re.findall(r"^_(?!_)\w+", node.attr)
    yield from re.findall(r"\btorch[\w.]*(?:\.| import )_(?!_)\w+", source)


def test_private_names_of_torch_are_in_one_file():
    not_torch = {"_replace", "_fields", "_attributes", "_TYPES"}  # NamedTuple, ast, safetensors.
    files = Path(hollow.__file__).parent.rglob("*.py")
    users = {path.name for path in files if set(private_names(path.read_text())) - not_torch}
    assert users == {"torch_private.py"}


def test_python_and_c_number_events_alike():
    names = re.search(r"enum kind \{(.*?)\}", (NATIVE / "hollow.h").read_text(), re.DOTALL)[1]
    assert re.findall(r"\w+", names) == [kind.name for kind in runtime.EventKind]


HEADER = """
status cublasCreate_v2(cublasHandle_t* handle);
status cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream);
status cublasSgemm_v2(cublasHandle_t handle, int m, const float* a, float* c);
status cusolverDnSgesvd_bufferSize(handle_t handle, double tolerance, int* lwork);
status cudaGraphAddNode(node_t* node);
status cudaEventDestroy(cudaEvent_t event);
"""
CALLER = """
#include <stdio.h>
#include <string.h>
__thread void *hollow_library_stream;
void *hollow_handle(void) { return (void *)7; }
void hollow_put(void *out, long value, size_t size) { memcpy(out, &value, size); }
void hollow_emit(int kind, char *name, long stream) { printf("%d %s %ld\\n", kind, name, stream); }
int cublasCreate_v2(long *), cublasSetStream_v2(long, long), cublasSgemm_v2(long, int, long, long);
int cusolverDnSgesvd_bufferSize(long, double, int *);
int cudaGraphAddNode(long), cudaEventDestroy(long);
int main(void) {
  long handle = 0;
  int sizes[] = {5, 5};
  cublasCreate_v2(&handle), cublasSetStream_v2(handle, 3), cublasSgemm_v2(handle, 1, 0, 0);
  cusolverDnSgesvd_bufferSize(handle, 0.5, sizes), cudaGraphAddNode(0), cudaEventDestroy(0);
  printf("%ld %d %d\\n", handle, sizes[0], sizes[1]);
}
"""


@on_linux
@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_stubs_fill_outputs_and_report_work_and_pretence(tmp_path):
    (tmp_path / "stubs.c").write_text(stubs.source(HEADER))
    (tmp_path / "caller.c").write_text(CALLER)
    subprocess.run(["cc", "-w", f"-I{NATIVE}", "stubs.c", "caller.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True).splitlines() == [
        f"{runtime.EventKind.LIBRARY} cublasSgemm_v2 3",
        f"{runtime.EventKind.STUBBED} cudaGraphAddNode 0",
        "7 0 5",
    ]


def test_the_report_is_of_the_process_that_ran_out():
    weights = Holder(3 << 30, 2, MemoryPurpose.PARAMETERS, Site("train.py", 4), None)
    crumb = Holder(512, 1, MemoryPurpose.ACTIVATIONS, Site("train.py", 9), None)
    parts = {
        MemoryPurpose.PARAMETERS: weights.size,
        MemoryPurpose.GRADIENTS: 0,
        MemoryPurpose.ACTIVATIONS: crumb.size,
    }
    failed = Footprint(0, 4 << 30, sum(parts.values()), 7 << 29, parts, (weights, crumb), True)
    larger = failed._replace(allocated=4 << 30, ran_out=False)
    peaks = [None, larger, larger._replace(ran_out=True, at_failure=failed)]
    run = AuditedRun([Process(Trace(footprint=peak)) for peak in peaks], failure="OutOfMemoryError")
    report = footprint.memory_report(run)
    assert "ran out of the 4.0 GiB of cuda:0, with 3.0 GiB allocated" in report.headline
    assert report.split == "At the failure: parameters 3.0 GiB, activations 512 B."
    assert report.holders == [weights]

    run.failure = ""
    report = footprint.memory_report(run)
    assert "The peak is 4.0 GiB" in report.headline and "caught the error" in report.headline
    assert (report.json()["ran_out"], report.json()["caught_out_of_memory"]) == (False, True)
