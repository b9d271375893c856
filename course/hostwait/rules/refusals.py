"""Calls that work on the CPU but raise an error on CUDA. `make conformance` writes the table."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

FILE = Path(__file__).with_suffix(".json")


class Refusal(NamedTuple):
    op: str
    when: Mapping[str, Any]  # What the call must match: "dtypes", or an argument's value.
    type: str  # The name of the exception.
    message: str


def base_name(operator: str) -> str:
    """Return the name shared by an operator's variants: "aten::addmm_" gives "addmm"."""
    return operator.removeprefix("aten::").partition(".")[0].removesuffix("_")


@cache
def _table() -> dict[str, Any]:
    return json.loads(FILE.read_text(encoding="utf-8"))


def torch_version() -> str:
    """Return the version of torch whose CUDA build the table was generated from."""
    return _table()["torch"]


def lookup(topic: Literal["dtypes", "determinism"], operator: str) -> list[Refusal]:
    name = base_name(operator)
    return [Refusal(**row) for row in _table()[topic] if row["op"] == name]
