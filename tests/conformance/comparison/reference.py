"""Turns the reference cases kept outside the repository into claims. Results are not stored."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from conformance.claim import Claim

_EXPECTED: dict[str, dict[str, Any]] = {
    "waits": {"waits": True},
    "free": {"waits": 0},
    "raises": {"error": "Error"},
}


def cases(shared: Path, name: str) -> list[dict[str, Any]]:
    return json.loads((shared / "cases" / name).read_text(encoding="utf-8"))


def statements(shared: Path, name: str) -> Iterator[Claim]:
    for case in cases(shared, name):
        outcome = case.get("outcome") or ("waits" if case["waits"] else "free")
        if case["id"] == "normal-tensor-std" and torch.__version__ >= "2.14":
            outcome = "free"  # The labels are for torch 2.13. The rules record this change.
        setup = f"import numpy as np\n{case['setup']}"
        yield Claim(f"{name}: {case['id']}", case["statement"], setup, **_EXPECTED[outcome])


def programs(shared: Path, name: str) -> Iterator[Claim]:
    for case in cases(shared, name):
        for version in ("before", "after"):
            expected = case["expect"][version]
            yield Claim(
                f"{name}: {case['id']}, {version}",
                "run(device)",
                f"import numpy as np\n{case[version]}",
                waits=expected.get("waits"),
                error="same device" if expected.get("raises_on_cuda") else None,
            )


def claims(shared: Path) -> list[Claim]:
    return [
        *statements(shared, "waits.json"),
        *statements(shared, "cuda_build.json"),
        *programs(shared, "field_reports.json"),
        *programs(shared, "races.json"),
    ]
