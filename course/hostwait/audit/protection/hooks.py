"""Installs the hooks against uploads and file changes in each Python process of an audit."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from . import uploads
from .guard import Guard

SETTINGS = "HOSTWAIT_PROTECTION"  # An environment variable that holds JSON.


def install() -> None:
    settings = json.loads(os.environ[SETTINGS])
    uploads.switch_off(settings["trackers"])
    if settings["guard"]:
        Guard(settings["guard"], settings["exempt"]).install()
        return
    for name in ("rename", "replace"):
        # A plain function would become a method in a class that stores `os.rename`.
        original = getattr(os, name)
        setattr(os, name, update_wrapper(partial(_rename, original), original))


def _rename(original: Callable[..., None], src: Any, dst: Any, **folders: int | None) -> None:
    """Renames by copying where an overlay cannot: between two overlays, and some folders."""
    try:
        original(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folder is not None for folder in folders.values()):
            raise
        src, dst = os.fsdecode(src), os.fsdecode(dst)
        is_folder = os.path.isdir(src) and not os.path.islink(src)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(dst))) as scratch:
            draft = os.path.join(scratch, "draft")
            if is_folder:
                shutil.copytree(src, draft, symlinks=True)
            else:
                shutil.copy2(src, draft, follow_symlinks=False)
            original(draft, dst)  # With the usual errors, such as for a folder that is not empty.
        (shutil.rmtree if is_folder else os.unlink)(src)
