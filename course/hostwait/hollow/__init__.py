"""Runs torch's CUDA build with no GPU, on a runtime that counts kernels and never runs them.

Everything above the CUDA libraries is real: the dispatcher, each operator's host code, autograd's
threads, the caching allocator and the error messages. Importing this package imports no torch.
Start with session.py and driver/startup.py, and then read recording/machine.py.
"""

from hostwait.hollow import session
from hostwait.hollow.driver.build import missing
from hostwait.hollow.driver.startup import is_started, parse_size, start

__all__ = ["is_started", "missing", "parse_size", "session", "start"]
