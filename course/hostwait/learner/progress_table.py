"""Shows what `hostwait check --json` prints as the start page's table of progress."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2


def html(report: Mapping[str, Any], is_checked: bool = True) -> str:
    """Unless `is_checked`, only the list of lessons: nothing is known of the learner's work."""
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
    # In a process of its own, so that nothing a kernel has imported or changed affects the result.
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
