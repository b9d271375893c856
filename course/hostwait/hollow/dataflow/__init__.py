"""Decides whether a placeholder that the host read chose a branch or a shape. Imports no torch.

Python cannot watch what happens to a plain number, so this reads the program's source. It starts at
the expression that read the placeholder, and follows assignments, containers, calls and returns.
"""

from hostwait.hollow.dataflow.flow import Use, first_use
from hostwait.hollow.dataflow.source import Position, stack_of

__all__ = ["Position", "Use", "first_use", "stack_of"]
