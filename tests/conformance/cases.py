"""All the conformance cases."""

from conformance.statements import indexing, math, placement, reads, training

_TABLES = (reads, indexing, math, training, placement)
CASES = [case for table in _TABLES for case in table.CASES]
