"""Removes hints from Markdown. A hint is a <details> block with "hint" in its <summary>."""

import re

_HINT = re.compile(
    r"<details[^>]*>\s*<summary>[^<]*\bhints?\b[^<]*</summary>.*?</details>\s*", re.I | re.S
)


def without_hints(markdown: str) -> str:
    shorter = _HINT.sub("", markdown)
    return markdown if shorter == markdown else shorter.rstrip()
