"""Builds the autograder zip for Gradescope. It includes hostwait, which is not on PyPI."""

import re
import stat
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from hostwait import lessons
from hostwait.classroom.course import CONFIG, Course
from hostwait.errors import UserError
from hostwait.installation import PACKAGE
from hostwait.notebooks.lesson import Lesson
from hostwait.writing import write_user_file

_SCRIPTS = ("setup.sh", "run_autograder")
# Copy only these settings. The others name local folders and a database, perhaps with a password.
_GRADING_SETTINGS = (
    ("GradeSubmission", "timeout"),
    ("GradeSubmission", "memory_mb"),
    ("Execute", "timeout"),
    ("ExecutePreprocessor", "timeout"),
)


@dataclass
class Bundle:
    path: Path
    points: float
    manual_points: float


def build(
    course: Course, name: str, hidden_results: str = "after_due_date", needs_sandbox: bool = True
) -> Bundle:
    """Write NAME-gradescope.zip. `hidden_results` is Gradescope's visibility for hidden tests."""
    if name in course.exams():
        raise UserError(
            f"{name} is an exam, with a paper for each student. An autograder holds one lesson. "
            "Use `hostwait collect` and `hostwait grade`."
        )
    notebook = lessons.notebook_path(course.source, name)
    lesson = Lesson.read(notebook)
    here, version = Path(__file__).parent, metadata.version("hostwait")
    contents = {
        # Reading as text removes Windows line endings, which bash rejects.
        **{script: (here / script).read_text("utf-8").encode() for script in _SCRIPTS},
        "python-version": "{}.{}\n".format(*sys.version_info).encode(),
        "hidden-results": f"{hidden_results}\n".encode(),
        "sandbox": b"required\n" if needs_sandbox else b"optional\n",
        "requirements.txt": "".join(_requirements()).encode(),
        f"course/{CONFIG}": _config(course).encode(),
        **{
            f"course/source/{name}/{relative}": path.read_bytes()
            for relative, path in {**lesson.support, notebook.name: notebook}.items()
        },
        **{f"package/hostwait/{relative}": path.read_bytes() for relative, path in _package()},
        # This file makes the package count as installed, so that it can find its own version.
        f"package/hostwait-{version}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: hostwait\nVersion: {version}\n".encode()
        ),
    }
    path = course.root / f"{name}-gradescope.zip"
    with write_user_file(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for member, data in contents.items():
            info = zipfile.ZipInfo(member)
            info.create_system = 3  # 3 means Unix. Otherwise the file mode is ignored.
            info.external_attr = (stat.S_IFREG | (0o755 if member in _SCRIPTS else 0o644)) << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)
    points = sum(exercise.points for exercise in lesson.exercises)
    manual = sum(cell.points for cell in lesson.cells if cell not in lesson.exercise_of)
    manual += sum(exercise.answer.points for exercise in lesson.exercises if exercise.answer)
    return Bundle(path, points, manual)


def _requirements() -> Iterator[str]:
    """Pin hostwait's dependencies to the installed versions, so that the scores are the same."""
    for requirement in metadata.requires("hostwait") or ():
        if ";" not in requirement:
            name = re.split(r"[^\w.-]", requirement)[0]
            # Drop "+cu128" or conda's ".post100", which name builds that PyPI does not have.
            version = re.split(r"\+|\.post", metadata.version(name))[0]
            yield f"{name}=={version}\n"


def _config(course: Course) -> str:
    settings = [
        f"c.{section}.{setting} = {course.config[section][setting]!r}\n"
        for section, setting in _GRADING_SETTINGS
        if setting in course.config[section]
    ]
    return (lessons.DATA / CONFIG).read_text("utf-8") + "".join(settings)


def _package() -> Iterator[tuple[str, Path]]:
    """Yield hostwait's files except its lessons, so that no other lesson's solutions are sent."""
    for path in sorted(PACKAGE.rglob("*")):
        relative = path.relative_to(PACKAGE)
        if path.is_file() and not {"_data", "__pycache__"}.intersection(relative.parts):
            yield relative.as_posix(), path
