"""Asks the CUDA build which calls it refuses though the CPU accepts them.

The answers become hostwait/rules/refusals.json. There are two questions: which dtypes a kernel
lacks, and which kernels have no deterministic form.
"""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from conformance.comparison import catalogue
from conformance.comparison.isolation import Failure, isolated
from conformance.comparison.sides import CUDA_BUILD
from hostwait.rules import refusals
from hostwait.simulator.ops.cuda_errors import traits

_ABOUT_DTYPES = re.compile(
    r"not implemented for|dtype|type|floating|Half|BFloat16|Long|Bool|[Cc]omplex", re.IGNORECASE
)
_NOT_DETERMINISTIC = "does not have a deterministic implementation"
_SAMPLES = 40


class Seen(NamedTuple):
    op: str
    traits: tuple[tuple[str, Any], ...]
    error: tuple[str, str] | None  # The type and the message.


class _Witness(TorchDispatchMode):
    """Records each ATen call as the simulator would see it, and any error from the CUDA build."""

    def __init__(self, is_refusal: Any) -> None:
        super().__init__()
        self.is_refusal = is_refusal
        self.seen: set[Seen] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if not all(x.numel() and x.layout == torch.strided for x in tensors) or not (
            any(x.is_cuda for x in tensors) or "cuda" in str(kwargs.get("device"))
        ):
            return op(*args, **kwargs)
        parameters = op._schema.arguments
        arguments = {parameter.name: parameter.default_value for parameter in parameters}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        seen = Seen(refusals.base_name(op.name()), tuple(traits(arguments).items()), None)
        try:
            result = op(*args, **kwargs)
        except Exception as error:
            message = str(error).partition("\n")[0]
            if self.is_refusal(message) and _cpu_accepts(op, args, kwargs):
                self.seen.add(seen._replace(error=(type(error).__name__, message)))
            raise
        self.seen.add(seen)
        return result


def _cpu_accepts(op: Any, args: Any, kwargs: Any) -> bool:
    def on_host(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to("cpu", copy=True)
        return torch.device("cpu") if isinstance(value, torch.device) else value

    with suppress(Exception):
        args, kwargs = tree_map(on_host, (args, kwargs))
        op(*args, **kwargs)
        return True
    return False


def _witness(op: Any, dtype: torch.dtype, is_refusal: Any) -> set[Seen]:
    with warnings.catch_warnings(action="ignore"):
        samples = catalogue.samples(op, dtype, _SAMPLES)
        with _Witness(is_refusal) as witness:
            for sample in samples.values():
                list(catalogue.passes(op, sample, CUDA_BUILD))
    return witness.seen


def _ask_of_dtypes(name: str) -> set[Seen]:
    """Tries the dtypes that the catalogue lists for the CPU and not for CUDA."""
    op = catalogue.operators()[name]
    doubtful = op.supported_dtypes("cpu") - op.supported_dtypes("cuda")
    doubtful |= op.supported_backward_dtypes("cpu") - op.supported_backward_dtypes("cuda")
    return {seen for dtype in doubtful for seen in _witness(op, dtype, _ABOUT_DTYPES.search)}


def _ask_of_determinism(name: str) -> set[Seen]:
    op = catalogue.operators()[name]
    dtypes = [d for d in (torch.float32, torch.int64) if d in op.supported_dtypes("cpu")]
    # Elementwise results do not depend on the order of work.
    if not dtypes or type(op).__name__.endswith("UfuncInfo"):
        return set()
    torch.use_deterministic_algorithms(True)
    return _witness(op, dtypes[0], lambda message: _NOT_DETERMINISTIC in message)


def _rows(calls: set[Seen], by_dtypes: bool) -> Iterator[dict[str, Any]]:
    """For each operator, finds the fewest properties that separate refused from accepted calls."""
    by_op = defaultdict(list)
    for seen in sorted(calls, key=repr):
        by_op[seen.op].append(seen)
    for op, seen_calls in sorted(by_op.items()):
        accepted = [dict(seen.traits) for seen in seen_calls if seen.error is None]
        chosen: list[dict[str, Any]] = []
        for seen in seen_calls:
            own = dict(seen.traits)
            if seen.error is None or any(when.items() <= own.items() for when in chosen):
                continue
            # Each named mode, such as a reduction's, may have a kernel of its own.
            base = {n: v for n, v in own.items() if isinstance(v, str) or n == "mode"}
            if not by_dtypes:
                del base["dtypes"]
            for when in (base, *({**base, name: value} for name, value in own.items())):
                if not any(when.items() <= other.items() for other in accepted):
                    chosen.append(when)
                    yield {"op": op, "when": when, "type": seen.error[0], "message": seen.error[1]}
                    break
            else:
                print(f"Left out, as no one trait tells when: {op}: {seen.error[1][:80]}")


def survey(pattern: str, resume: bool) -> bool | None:
    """Updates the table of refused calls. With a pattern, only for the operators that match."""
    stored = json.loads(refusals.FILE.read_text(encoding="utf-8"))
    if resume and stored["torch"] == torch.__version__:
        return True
    if pattern and stored["torch"] != torch.__version__:
        print(f"The refusals are those of torch {stored['torch']}. Ask for all of them again.")
        return False
    names = [name for name in catalogue.operators() if re.search(pattern, name)]
    if not names:
        return None
    parts = []
    for topic, ask in (("dtypes", _ask_of_dtypes), ("determinism", _ask_of_determinism)):
        calls: set[Seen] = set()
        for name, seen in zip(names, isolated(ask, names, batch=50), strict=True):
            if isinstance(seen, Failure):
                print(f"Not asked of {topic}: {name}: {seen.reason.splitlines()[-1]}", flush=True)
            else:
                calls |= seen
        rows = list(_rows(calls, by_dtypes=topic == "dtypes"))
        if pattern:
            refused = {row["op"] for row in rows}
            rows += [row for row in stored[topic] if row["op"] not in refused]
        print(f"refusals of {topic}: {len(rows)}", flush=True)
        if not rows:
            return False  # The survey failed, so keep the stored table.
        lines = ",\n".join(map(json.dumps, sorted(rows, key=lambda row: row["op"])))
        parts.append(f'"{topic}": [\n{lines}\n]')
    text = f'{{"torch": "{torch.__version__}", {", ".join(parts)}}}\n'
    refusals.FILE.write_text(text, encoding="utf-8")
    return True
