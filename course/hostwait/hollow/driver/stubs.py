"""Writes a C stub for each function that NVIDIA's headers declare and native/ does not define.

A stub succeeds and fills its output arguments. A stub of a library's computation reports a launch.
A stub of a CUDA runtime call reports that it was called, if that could change the result.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_DECLARATION = re.compile(
    r"(?P<star>\*)?\s*\b(?P<name>(?:cuda|cu|cublas|cusolver|cusparse|cufft|cudnn|nccl)[A-Z]\w*)"
    r"\s*\((?P<parameters>[^()]*)\)\s*;"
)
_RUNTIME = re.compile(r"(cuda|cu)[A-Z]")
_BOOKKEEPING = re.compile(
    r"Create|Destroy|Set[A-Z]|Get[A-Z]|[bB]ufferSize|Init|Finalize|Plan|Restore|Version|zeroPivot"
    r"|nccl(Group|Comm|Mem)"
)
_HARMLESS = re.compile(
    r"Destroy|Unload|LastError|Func(Set)|KernelSet|Profiler|cuInit|ModuleLoad|Link|CaptureMode"
    r"|cuCtx(Set|Push|Pop|GetLimit)|PeerAccess|cuMem(Map|Unmap|SetAccess|AddressFree)|Logs"
    r"|UserObject|GraphUpload"
)
_MAKES_HANDLE = re.compile(r"Create|ModuleLoad|LibraryLoad")


class Function(NamedTuple):
    name: str
    parameters: list[str]
    returns_pointer: bool


def declared(header: str) -> Iterator[Function]:
    """The functions in the text of a header that has been through the preprocessor."""
    for match in _DECLARATION.finditer(header):
        parameters = [" ".join(text.split()) for text in match["parameters"].split(",")]
        yield Function(match["name"], parameters, bool(match["star"]))


def source(header: str) -> str:
    functions = {function.name: function for function in declared(header)}
    return "\n".join(['#include "hollow.h"', *map(_stub, functions.values()), ""])


def _stub(function: Function) -> str:
    name = function.name
    # The definitions in native/ take the place of these weak ones.
    if function.returns_pointer:
        return f'__attribute__((weak)) const char *{name}(void) {{ return "hollow runtime"; }}'
    # Floating-point arguments use separate registers, so omitting them does not move the others.
    parameters = [
        p for p in function.parameters if not re.fullmatch(r"(const )?(float|double) \w+", p)
    ]
    body = [_output(name, text, f"a{number}") for number, text in enumerate(parameters)]
    streams = [f"a{n}" for n, text in enumerate(parameters) if re.match(r"cudaStream_t \w", text)]
    if _RUNTIME.match(name):
        if not _HARMLESS.search(name):
            body.append("hollow_emit(STUBBED, __func__, 0, 0, 0);")
    elif "SetStream" in name and streams:
        body.append(f"hollow_library_stream = {streams[0]};")
    elif not _BOOKKEEPING.search(name):
        stream = streams[0] if streams else "hollow_library_stream"
        body.append(f"hollow_emit(LIBRARY, __func__, {stream}, 0, 0);")
    signature = ", ".join(f"void *a{number}" for number in range(len(parameters)))
    return f"__attribute__((weak)) long {name}({signature}) {{ {''.join(body)} return 0; }}"


def _output(function: str, parameter: str, argument: str) -> str:
    """Returns the C statement that fills an output parameter, or "" for any other parameter."""
    match = re.fullmatch(r"(\w+) ?\* ?(\w+)", parameter)
    if not match:
        return ""
    kind, name = match.groups()
    if kind == "size_t":
        return f"hollow_put({argument}, 0, sizeof(size_t));"
    if kind == "int" and (re.search("(?i)lwork|size|HostPtr|^info$", name) or "Get" in function):
        return f"hollow_put({argument}, 0, sizeof(int));"
    if _MAKES_HANDLE.search(function) and re.fullmatch(r"\w*[a-z]_t|CU(module|library)", kind):
        return f"hollow_put({argument}, (uintptr_t)hollow_handle(), sizeof(void *));"
    return ""
