"""Displays the output of `hostwait check --json` as the progress table of the start page."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2


def html(report: Mapping[str, Any], is_checked: bool = True) -> str:
    """Render the table. If `is_checked` is false, it lists the lessons without any results."""
    template = jinja2.Template(
        Path(__file__).with_name("progress_table.html").read_text("utf-8"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(**report, is_checked=is_checked, when=time.strftime("%Y-%m-%d %H:%M"))


def show() -> None:
    from IPython.display import display

    shown = display({"text/plain": "Checking your saved notebooks..."}, raw=True, display_id=True)
    # Use a subprocess, so that nothing the kernel has imported or changed affects the result.
    command = [sys.executable, "-X", "utf8", "-P", "-m", "hostwait", "check", "--json", "."]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    try:
        report = json.loads(done.stdout)
    except ValueError:
        data = {"text/plain": f"Your progress is unknown.\n\n{done.stderr.strip()}"}
    else:
        total = f"{report['passed']} of {report['exercises']} exercises pass their visible tests."
        data = {"text/html": html(report), "text/plain": total}
    shown.update(data, raw=True)
