"""Compares the hollow runtime's values with the CPU's on OpInfo samples. Prints a JSON summary.

A result may be a placeholder. Any result that the runtime reports as real must match the CPU's.
"""

import itertools
import json
import re
import sys
import warnings

from hostwait import hollow

hollow.start()

import torch  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only  # noqa: E402

from hostwait.hollow.values import shadow_memory  # noqa: E402


class Draws(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen |= torch.Tag.nondeterministic_seeded in op.tags
        return op(*args, **(kwargs or {}))


def uploaded(value):
    if isinstance(value, torch.Tensor):
        return value.cuda()
    return "cuda" if isinstance(value, str | torch.device) and str(value) == "cpu" else value


def outcome(op, sample):
    given = tree_map_only(torch.Tensor, torch.clone, (sample.input, sample.args, sample.kwargs))
    try:
        first, args, kwargs = tree_map(uploaded, given)
        found = op.op(first, *args, **kwargs)
    except Exception:
        return "refused"  # The conformance suite checks which calls CUDA refuses.
    tensors = [leaf for leaf in tree_leaves(found) if isinstance(leaf, torch.Tensor)]
    if not all(map(shadow_memory.has_real_values, tensors)):
        return "placeholder"
    found = tree_map_only(torch.Tensor, torch.Tensor.cpu, found)
    with Draws() as draws:
        wanted = op.op(given[0], *given[1], **given[2])
    if draws.seen:
        return "random"
    try:
        torch.testing.assert_close(
            found, wanted, equal_nan=True, check_device=False, rtol=1e-3, atol=1e-3
        )
    except AssertionError as error:
        print(op.full_name, sample.summary(), error, file=sys.stderr)
        return "wrong"
    return "true"


def main():
    warnings.simplefilter("ignore")
    names = {}
    for op in op_db:
        dtype = next((d for d in (torch.float32, torch.int64) if d in op.dtypes), None)
        is_chosen = op.name in sys.argv[1:] or not sys.argv[1:]
        if is_chosen and dtype and not re.search("sparse|jiterator|empty", op.name):
            samples = list(itertools.islice(op.sample_inputs("cpu", dtype), 12))
            for sample in samples[1::4] or samples:
                names.setdefault(outcome(op, sample), {})[op.full_name] = None
    print(json.dumps({kind: list(found) for kind, found in names.items()}))


main()
