"""Builds the reference notebook that submissions are rebuilt from: a source with blank answers."""

import hashlib
import json
import logging
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader.converters import GenerateAssignment
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import SaveCells
from sqlalchemy.exc import OperationalError
from traitlets.config import Config
from traitlets.utils.importstring import import_item

from hostwait import lessons
from hostwait.classroom.exams import exam_folder
from hostwait.errors import UserError
from hostwait.notebooks import files
from hostwait.notebooks.lesson import Lesson
from hostwait.runner.limits import Limits


def read_reference(
    directory: CourseDirectory, config: Config, assignment: str, path: Path
) -> Lesson:
    """Run nbgrader's release steps on a source notebook, and stop before `SaveCells`.

    At that point the answers are blank and the hidden tests are still there. Do not pass
    `directory.config` as `config`: nbgrader's commands set it before loading the course's settings.
    """
    notebook = _converted(directory, config, assignment, path, all_steps=False)
    return Lesson(path.stem, notebook, files.lesson_files(path.parent))


def released_notebook(directory: CourseDirectory, config: Config, path: Path) -> NotebookNode:
    """Return a source notebook as students get it. The gradebook is not changed."""
    return _converted(directory, config, path.stem, path, all_steps=True)


def _converted(
    directory: CourseDirectory, config: Config, assignment: str, path: Path, all_steps: bool
) -> NotebookNode:
    name = path.stem
    where = {"assignment": assignment, "notebook": name, "student": ".", "db_url": directory.db_url}
    resources = {"nbgrader": where, "metadata": {"name": name, "path": str(path.parent)}}
    steps = GenerateAssignment(coursedir=directory, config=config).preprocessors
    log = logging.Logger("reference", logging.CRITICAL)
    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
        for step in (import_item(each) if isinstance(each, str) else each for each in steps):
            if not issubclass(step, SaveCells):
                notebook, resources = step(config=config, log=log)(notebook, resources)
            elif not all_steps:
                break
    except (UserError, OperationalError):
        raise
    except Exception as error:
        cause = str(error.__context__ or error).partition("\n")[0]
        raise UserError(f"Cannot use {path}: {cause}\nFix that notebook.") from None
    return notebook


def lesson_digest(lesson: Lesson, limits: Limits) -> str:
    """Hash everything that the instructor controls and that could change a score.

    Grading records store this hash. Changing the formula would make all existing grades stale.
    """
    cells = [(cell.id, cell.role.name, cell.points, cell.source) for cell in lesson.cells]
    settings = f"Limits(seconds={limits.seconds!r}, memory_mb={limits.memory_mb!r})"
    total = hashlib.sha256(json.dumps(["0.1.0", settings, cells]).encode())
    for name, path in sorted(lesson.support.items()):
        total.update(name.encode() + files.sha256(path))
    return total.hexdigest()


def private_folders(directory: CourseDirectory) -> list[Path]:
    """Return the paths that a submission must not read, even if they are outside the course."""
    root = Path(directory.root)
    steps = ("source", "source_with_tests", "solution", "submitted", "autograded", "feedback")
    folders = [root / getattr(directory, f"{step}_directory") for step in steps]
    database = directory.db_url.removeprefix("sqlite:///")
    return [root, *folders, root / exam_folder.EXAMS, root / database, lessons.SOURCE]
