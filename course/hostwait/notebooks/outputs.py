"""Truncates a cell's outputs, and removes everything from them that a browser would execute."""

import base64
import html
import re
from typing import Any

from hostwait.notebooks.reading import printable

Output = dict[str, Any]

MAX_CHARACTERS = 20_000
MAX_PICTURE_BYTES = 1_000_000
MAX_OUTPUTS = 50
MAX_NOTEBOOK_CHARACTERS = 8_000_000
CUT = "\n[The rest of this output was cut.]\n"

PICTURES = ("image/svg+xml", "image/png", "image/jpeg")
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\n]+")
_SAFE_IMG = re.compile(
    r'<img alt="[^"<>]*" style="max-width:100%" src="data:[\w/+]+;base64,[\w+/=]+">'
)


def safe_text(text: object, limit: int = MAX_CHARACTERS) -> str:
    """Truncate text and remove terminal escape codes, which could alter the instructor's screen."""
    if not isinstance(text, str):
        return ""
    kept = _CONTROL.sub("", printable(text[:limit]))
    return kept + CUT if len(text) > limit else kept


def stream(text: str, name: str = "stdout") -> Output:
    return {"output_type": "stream", "name": name, "text": text}


def error(name: str, message: str) -> Output:
    return {"output_type": "error", "ename": name, "evalue": "", "traceback": message.split("\n")}


def is_picture(markup: str) -> bool:
    """Whether the HTML is exactly the <img> element that `clean` produces for a picture."""
    return _SAFE_IMG.fullmatch(markup) is not None


def clean(outputs: object, budget: int) -> list[Output]:
    """Validate a worker's untrusted outputs, and keep at most `budget` characters of them."""
    kept: list[Output] = []
    for output in outputs[: MAX_OUTPUTS + 1] if isinstance(outputs, list) else []:
        match output:
            case {"name": "stdout" | "stderr" as name, "text": text}:
                kept.append(stream(safe_text(text, MAX_CHARACTERS + len(CUT)), name))
            case {"data": dict(data)}:
                kept.append({"output_type": "display_data", "data": _safe(data), "metadata": {}})
            case _:
                continue
        budget -= size(kept[-1:])
        if budget < 0:
            return [*kept[:-1], stream(CUT)]
    return kept


def size(outputs: list[Output]) -> int:
    return sum(len(str(output)) for output in outputs)


def _safe(data: dict[str, Any]) -> dict[str, str]:
    text = safe_text(data.get("text/plain"))
    for kind in PICTURES:
        picture = data.get(kind)
        if not isinstance(picture, str) or not 0 < len(picture) <= MAX_PICTURE_BYTES:
            continue
        if kind == "image/svg+xml":
            picture = base64.b64encode(printable(picture).encode()).decode()
        if _BASE64.fullmatch(picture):
            # In an <img>, an SVG can neither run script nor fetch anything.
            source = f"data:{kind};base64,{''.join(picture.split())}"
            label = html.escape(text[:500])
            markup = f'<img alt="{label}" style="max-width:100%" src="{source}">'
            return {"text/plain": text, "text/html": markup}
    return {"text/plain": text}
