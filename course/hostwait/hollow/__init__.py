"""Runs torch's CUDA build with no GPU, on a runtime that counts kernels and never runs them.

Everything above the CUDA libraries is real: the dispatcher, each operator's host code, autograd's
threads, the caching allocator and the error messages. Importing this package imports no torch.
Start with driver/startup.py, and then recording/machine.py.
"""

from hostwait.hollow.driver.build import missing
from hostwait.hollow.driver.startup import is_started, parse_size, start
from hostwait.hollow.recording.session import on_crash, record_into

__all__ = ["is_started", "missing", "on_crash", "parse_size", "record_into", "start"]
