"""Makes each torch.cuda function that needs a GPU and is not simulated raise a clear error."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch

from hostwait.simulator.core.device_names import refusing

_MODULES = ("gds", "graphs", "green_contexts", "jiterator", "memory", "nccl", "profiler", "streams")
# These need no runtime, or only the parts of it that are simulated.
_NOT_REPLACED = {
    *("classproperty", "cudaStatus", "get_gencode_flags", "is_available", "is_tf32_supported"),
    *("memory_cached", "max_memory_cached", "reset_max_memory_cached", "profile"),
    "make_graphed_callables",
}
_ALSO_REFUSED = {"_record_memory_history", "_dump_snapshot", "_snapshot"}  # Documented, if private.


def replacements(simulated: Mapping[str, Any]) -> Iterator[tuple[ModuleType, dict[str, Any]]]:
    """A replacement for each name, in torch.cuda and in the submodule that defines it."""
    for module, names in _needing_the_runtime().items():
        yield module, {name: simulated.get(name) or refusal for name, refusal in names.items()}


@cache
def _needing_the_runtime() -> dict[ModuleType, dict[str, Any]]:
    paths = (f"torch.cuda.{name}" for name in (*_MODULES, "tunable"))
    return {
        module: {
            name: _refusal(f"{module.__name__}.{name}", isinstance(value, type))
            for name, value in vars(module).items()
            if name in _ALSO_REFUSED or _needs_the_runtime(name, value)
        }
        for module in (torch.cuda, *map(import_module, filter(find_spec, paths)))
    }


def _needs_the_runtime(name: str, value: Any) -> bool:
    return (
        not name.startswith("_")
        and name not in _NOT_REPLACED
        and callable(value)
        and str(getattr(value, "__module__", "")).startswith("torch.cuda")
        and not (isinstance(value, type) and issubclass(value, BaseException))
        and not (isinstance(value, type) and name.endswith("Storage"))  # torch.load names these.
    )


def _refusal(path: str, is_class: bool) -> Any:
    refuse = refusing(path)
    # A class stays a class, because libraries write `torch.cuda.MemPool | None` on import.
    return type(path.rpartition(".")[2], (), {"__new__": refuse}) if is_class else refuse
