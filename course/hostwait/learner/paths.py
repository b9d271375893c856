"""Finds a learner's course folder, and the blank copies that `hostwait restore` made."""

import glob
from pathlib import Path

from hostwait import lessons

DEFAULT = Path("my-course")


def here() -> Path:
    """The course folder: the working directory or its parent if it has lessons, else my-course."""
    known = lessons.packaged()
    for folder in (Path(), Path("..")):
        if any((folder / lesson).is_dir() for lesson in known):
            return folder
    return DEFAULT


def fresh_copies(notebook: Path) -> list[Path]:
    """The blank copies that `restore` has written next to a notebook, oldest first."""
    copies = notebook.parent.glob(f"{glob.escape(notebook.stem)}.fresh-*.ipynb")
    return sorted(copies, key=lambda path: (len(path.name), path.name))
