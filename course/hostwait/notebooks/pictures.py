"""Converts the pictures in a learner's Markdown (pasted, inline or files) to cell attachments."""

import base64
import hashlib
import mimetypes
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hostwait.notebooks import files

Attachments = dict[str, dict[str, str]]  # As a cell stores them: by name, then by media type.

MAX_BYTES = 10 * 2**20
MAX_IN_A_CELL = 20
LOST = "(a picture that could not be shown)"
# In a graded notebook, every picture is written in this form.
REFERENCE = re.compile(r"(!\[picture\]\(attachment:(?:[0-9a-f]{16})\))")

_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
_PICTURE = re.compile(
    r"""!\[[^\[\]\n]{0,500}\]\(<?((?:[^()<>"\n]++|\([^()\n]{0,20}\))++)>?(?: ?"[^"\n]{0,500}")?\)"""
    r"""|<img\s[^<>]{0,500}?src=["']([^"'<>]++)["'][^<>]{0,500}>"""
)
_INLINE = re.compile(r"data:([\w/+]+);base64,(.*)", re.S)
_REMOTE_URL = re.compile(r"https?:|//")


class PictureLoader:
    """Loads the pictures of one notebook, which is in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.bytes_left = folder, files.MAX_NOTEBOOK_BYTES

    @cached_property
    def _files(self) -> dict[str, Path]:
        return files.usable_files(self.folder)

    def gather(self, markdown: str, attached: object) -> tuple[str, Attachments]:
        """Return the text, with each picture replaced by a `REFERENCE` or `LOST`, and the data."""
        found: Attachments = {}

        def replace(match: re.Match[str]) -> str:
            target = (match[1] or match[2]).strip()
            if _REMOTE_URL.match(target):
                return match[0]  # The instructor sees the URL, and nothing is downloaded.
            with suppress(ValueError, OSError, LookupError, TypeError, AttributeError):
                kind, data = self._read(target, attached)
                if kind in _TYPES and 0 < len(data) <= MAX_BYTES and len(found) < MAX_IN_A_CELL:
                    name = hashlib.sha256(data).hexdigest()[:16]
                    found[name] = {kind: base64.b64encode(data).decode()}
                    return reference(name)
            return LOST

        return _PICTURE.sub(replace, markdown), found

    def _read(self, target: str, attached: Any) -> tuple[str | None, bytes]:
        if self.bytes_left < 0:  # A short text can refer to one large picture many times.
            raise ValueError
        kind: str | None
        if inline := _INLINE.match(target):
            kind, data = inline[1], base64.b64decode(inline[2])
        elif target.startswith("attachment:"):
            name = target.removeprefix("attachment:")
            bundle = attached.get(name) or attached[unquote(name)]
            kind = next((each for each in _TYPES if each in bundle), None)
            text = "".join(bundle[kind])
            data = text.encode() if text.lstrip().startswith("<") else base64.b64decode(text)
        else:
            path = self._files[unquote(target).removeprefix("./")]
            kind, data = mimetypes.guess_type(path)[0], path.read_bytes()
        self.bytes_left -= len(data)
        return kind, data


def reference(name: str) -> str:
    return f"![picture](attachment:{name})"


def used_in(markdown: str, known: Attachments) -> Attachments:
    return {name: each for name, each in known.items() if reference(name) in markdown}
