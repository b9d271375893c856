"""Runs source notebooks and stores their outputs, which nbval later compares with a new run.

Usage: python tools/store_outputs.py [LESSON ...]
"""

import sys

import nbformat
from nbclient import NotebookClient

from hostwait import lessons


def store(lesson: str) -> None:
    path = lessons.notebook_path(lessons.SOURCE, lesson)
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook, record_timing=False, coalesce_streams=True, force_raise_errors=True
    ).execute()
    # The kernel adds its Python version, which would make release/ differ between machines.
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    nbformat.write(notebook, path)
    print(f"Stored the outputs of {lesson}")


if __name__ == "__main__":
    known = lessons.names(lessons.SOURCE)
    for name in sys.argv[1:] or known:
        store(lessons.resolve(name, known))
