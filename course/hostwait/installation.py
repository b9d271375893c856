"""This installation of hostwait: a hash of its code, and the folder of its caches."""

import hashlib
import os
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent


@cache
def code_digest() -> bytes:
    """Changes with any file of the package except the lessons, whatever its version number says."""
    total = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*")):
        if path.is_file() and not {"_data", "__pycache__"} & set(path.relative_to(PACKAGE).parts):
            total.update(path.read_bytes())
    return total.digest()


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hostwait")
    return Path(os.environ.get("HOSTWAIT_CACHE") or home).absolute()
