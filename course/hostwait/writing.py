"""Writes files atomically: a file gets all of its new content, or does not change."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hostwait.errors import UserError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to. It replaces `path` only if the block succeeds."""
    draft = _draft_of(path)
    try:
        yield draft
        draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def write_user_file(path: Path) -> Iterator[Path]:
    """`atomic_write` for a path that a user chose, which may be a link, a device or unwritable."""
    path = path.resolve()
    # Renaming onto a device such as /dev/stdout would replace the device.
    is_device = path.exists() and not path.is_file()
    try:
        with nullcontext(path) if is_device else atomic_write(path) as draft:
            yield draft
    except OSError as error:
        if error.filename not in (None, str(path if is_device else _draft_of(path))):
            raise
        raise UserError(f"Cannot write {path}: {error.strerror}. Fix that and retry.") from None


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name[:60]}.new")
