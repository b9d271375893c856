"""What a conformance case is, and the tensors that every case may use."""

from dataclasses import dataclass

import torch

from conformance.claim import Claim

READ = "scalar-read"
DOWNLOAD = "copy-to-host"
UPLOAD = "blocking-copy-to-device"
SHAPE = "data-dependent-shape"
CHECK = "error-check"
EXPLICIT = "explicit"

PRELUDE = """
import copy, io, math, pickle
import torch
import torch.distributions as dist
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.linspace(0.1, 0.8, 8, device="cuda")
grid = torch.rand(4, 5, device="cuda")
square = torch.eye(4, device="cuda") + 0.1
labels = torch.arange(4, device="cuda") % 3
indices = torch.arange(1, 7, 2, device="cuda")
mask = x > 0.45
total = x.sum()
count = mask.sum()
flag = mask.any()
leaf = x.clone().requires_grad_()
host = torch.linspace(1, 2, 8)
host_scalar = torch.tensor(0.5)
host_indices = torch.tensor([4, 1])
host_mask = host > 1.5
pinned = host.pin_memory()
"""


@dataclass(frozen=True)
class Case:
    statement: str
    setup: str = ""
    waits: tuple[str, ...] = ()  # The kinds that the simulator lists, in order.
    error: str | None = None  # A pattern for the message, if CUDA refuses the statement.
    unknown: bool = False
    supported: bool = True  # Whether the simulator supports it. CUDA runs the case either way.
    changed: bool = False  # It waits in some versions of torch and not in others.

    def __str__(self):
        return f"{self.setup} | {self.statement}" if self.setup else self.statement

    def claim(self):
        """Converts the case to a claim about CUDA."""
        return Claim(
            str(self),
            self.statement,
            PRELUDE + self.setup,
            waits=None if self.unknown else bool(self.waits),
            error=self.error,
            simulated=not self.unknown,
        )

    def prepare(self):
        """Runs the setup, and returns a function that runs the statement."""
        names = {}
        exec(PRELUDE, names)
        exec(self.setup, names)
        code = compile(self.statement, "<statement>", "exec")
        return lambda: exec(code, names)


def _cases(rows, setup, **expected):
    """A row is a statement, or a pair of its own setup and a statement."""
    for row in rows:
        own, statement = row if isinstance(row, tuple) else ("", row)
        yield Case(statement, "; ".join(filter(None, (setup, own))), **expected)


def waits(kinds, *rows, setup="", supported=True, changed=False):
    kinds = (kinds,) if isinstance(kinds, str) else tuple(kinds)
    return _cases(rows, setup, waits=kinds, supported=supported, changed=changed)


def free(*rows, setup=""):
    return _cases(rows, setup)


def unknown(*rows, setup=""):
    return _cases(rows, setup, unknown=True)


def refused(message, *rows, setup=""):
    return _cases(rows, setup, error=message)


def torch_is_before(version):
    return torch.__version__ < version
