"""Creates temporary folders inside a course. They are removed even if the command is killed."""

import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hostwait.notebooks import files

PREFIX = ".hostwait-unfinished"
# The cleanup process waits for EOF on stdin. That comes when its parent exits, even by SIGKILL.
_REMOVE_AFTER_EXIT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], True)"


@contextmanager
def folder(parent: Path) -> Iterator[Path]:
    """Create a temporary folder in `parent`, so that its files can be renamed into place."""
    path = parent / f"{PREFIX}-{secrets.token_hex(8)}"
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _REMOVE_AFTER_EXIT, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as cleaner:
        try:
            path.mkdir(0o700, parents=True)
            yield path
        finally:
            files.remove_tree(path)
            cleaner.kill()


def remove_leftovers(parent: Path) -> None:
    """Remove the folders that a power cut, or an earlier release of hostwait, left behind."""
    for pattern in (f"{PREFIX}*", ".collect-*", ".release-*"):
        for path in filter(Path.is_dir, parent.glob(pattern)):
            files.remove_tree(path)
