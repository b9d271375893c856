"""Loads code from the lessons' cells, so that claims test the code that a learner runs."""

import json

from hostwait.lessons import SOURCE, notebook_path


def cells(lesson: str, *ids: str) -> str:
    notebook = json.loads(notebook_path(SOURCE, lesson).read_text(encoding="utf-8"))
    sources = {cell["id"]: "".join(cell["source"]) for cell in notebook["cells"]}
    return "".join(f"{sources[name]}\n" for name in ids)
