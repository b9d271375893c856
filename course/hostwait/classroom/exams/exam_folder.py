"""Locates an exam's papers and answer keys, and finds out whose paper a submission is."""

import json
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import nbformat

from hostwait.errors import UserError
from hostwait.notebooks import files
from hostwait.writing import write_user_file

EXAMS = "exams"
MANIFEST = "exam.json"
VERSION = 1
_NOTE = "This folder lets Formgrader list the exam. Its papers and keys are in exams/{}.\n"

# A paper's code. Every question shows it, so it survives editors that strip notebook metadata.
CODE = re.compile(rb"\b[0-9A-F]{4}-[0-9A-F]{4}-[0-9A-F]{4}\b")


@dataclass
class Manifest:
    """The contents of exam.json. `secret` and `generators` are hashes, used to detect changes."""

    lessons: list[int]
    kinds: list[str]
    secret: str
    generators: str
    codes: dict[str, str] = field(default_factory=dict)  # The code of each student's paper.


def names(root: Path) -> list[str]:
    return sorted(path.parent.name for path in (root / EXAMS).glob(f"*/{MANIFEST}"))


def write_placeholder(folder: Path) -> None:
    """Create source/EXAM/ with a dummy notebook, so that Formgrader can list and grade the exam."""
    note = _NOTE.format(folder.name)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(note, id="note")])
    for name, text in (("README.txt", note), ("README.ipynb", nbformat.writes(notebook) + "\n")):
        if not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with write_user_file(folder / name) as draft:
                draft.write_text(text, encoding="utf-8", newline="\n")


def is_placeholder(folder: Path) -> bool:
    note = folder / "README.txt"
    return note.is_file() and _NOTE.partition(".")[0].encode() in note.read_bytes()


class ExamFolder:
    def __init__(self, root: Path, name: str) -> None:
        self.name, self.path = name, root / EXAMS / name

    def paper(self, student: str) -> Path:
        return self.path / "papers" / student / f"{self.name}.ipynb"

    def key(self, student: str) -> Path:
        return self.path / "keys" / student / f"{self.name}.ipynb"

    def standalone(self, student: str) -> Path:
        return self.path / "standalone" / student / f"{self.name}.ipynb"

    @cached_property
    def manifest(self) -> Manifest:
        path = self.path / MANIFEST
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("version") > VERSION:
                raise UserError(f"A newer hostwait wrote {path}. Upgrade hostwait.")
            return Manifest(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{path} is damaged. Put it back from a backup.") from None

    def save(self, manifest: Manifest) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"version": VERSION, **asdict(manifest)}, indent=1)
        with write_user_file(self.path / MANIFEST) as draft:
            draft.write_text(text + "\n", encoding="utf-8", newline="\n")
        self.manifest = manifest

    def owners(self, submitted: Path) -> list[str]:
        """Return the students whose paper codes appear in a submission's notebooks."""
        found = set()
        for path in files.list_files(submitted):
            if files.is_regular_file(path) and path.stat().st_size <= files.MAX_NOTEBOOK_BYTES:
                # Removing zero bytes lets the pattern also match in a UTF-16 file.
                found.update(CODE.findall(path.read_bytes().replace(b"\0", b"")))
        codes = self.manifest.codes
        return sorted(student for student in codes if codes[student].encode() in found)
