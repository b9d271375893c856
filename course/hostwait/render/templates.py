"""Loads the Jinja template of every HTML page, so that all of them escape what users wrote."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2


def load(path: Path, filters: Mapping[str, Callable[..., Any]], **options: Any) -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **options,
    )
    environment.filters.update(filters, points=lambda value: f"{round(value, 2):g}")
    return environment.from_string(path.read_text("utf-8"))
