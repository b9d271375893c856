"""A standard nbgrader course folder: its paths, lessons and students, and its lock."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from nbgrader.api import Gradebook
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config, PyFileConfigLoader

from hostwait import lessons
from hostwait.classroom import gitignore, staging
from hostwait.classroom.exams import exam_folder
from hostwait.errors import UserError

CONFIG = "nbgrader_config.py"


class Course:
    def __init__(self, root: Path | str = ".") -> None:
        folder = Path(root).resolve()
        if not (folder / CONFIG).is_file():
            raise UserError(
                f"{folder} is not a course folder: it has no {CONFIG}. "
                "Change to your course folder, or make one with `hostwait init DIR`."
            )
        try:
            config = PyFileConfigLoader(CONFIG, str(folder)).load_config()
        except Exception as error:
            raise UserError(f"{CONFIG} failed to load: {error!r}. Fix that file.") from error
        config.CourseDirectory.setdefault("root", str(folder))
        self._set_up(CourseDirectory(config=config), config)

    @classmethod
    def of(cls, directory: CourseDirectory, config: Config) -> "Course":
        """Create a Course from the settings that an nbgrader command has already loaded."""
        course = cls.__new__(cls)
        course._set_up(directory, config)
        return course

    def _set_up(self, directory: CourseDirectory, config: Config) -> None:
        self.directory, self.config = directory, config
        self.root = Path(directory.root).absolute()
        self.source = self.root / directory.source_directory
        self.released = self.root / directory.release_directory
        gitignore.ignore_records(directory)

    @property
    def uses_hostwait(self) -> bool:
        """False if the instructor has switched back to nbgrader's own autograder."""
        return "sanitize_preprocessors" in self.config.get("Autograde", {})

    def gradebook(self) -> Gradebook:
        return Gradebook(self.directory.db_url, self.directory.course_id)

    def exams(self) -> list[str]:
        return exam_folder.names(self.root)

    def lessons(self, wanted: str | None = None) -> list[str]:
        """Return the names of all lessons and exams, or only the one that matches `wanted`."""
        known = list(dict.fromkeys([*lessons.names(self.source), *self.exams()]))
        if wanted is None:
            return known
        name = Path(wanted).name
        if name not in known and (message := self.folder_errors().get(name)):
            raise UserError(message)
        return [lessons.resolve(wanted, known)]

    def folder_errors(self) -> dict[str, str]:
        """Return an error message for each folder in source/ that is not a valid lesson or exam."""
        errors = {}
        for folder in sorted(path for path in self.source.glob("[!.]*") if path.is_dir()):
            notebooks = [path.name for path in sorted(folder.glob("[!.]*.ipynb"))]
            if exam_folder.is_placeholder(folder):
                if folder.name not in self.exams():
                    errors[folder.name] = (
                        f"The exam {folder.name} cannot be graded or exported: "
                        f"{self.root / exam_folder.EXAMS / folder.name} is gone, and it held the "
                        "keys. git ignores that folder, so copy it from a backup, or from the "
                        "machine on which the exam was made."
                    )
            elif extra := [name for name in notebooks if name != f"{folder.name}.ipynb"]:
                remedy = f"Rename it to {folder.name}.ipynb."
                if len(notebooks) > 1:
                    remedy = "Give each notebook a folder of its own name, or move it elsewhere."
                errors[folder.name] = (
                    f"{folder} holds {', '.join(extra)}, which hostwait would not grade: a lesson "
                    f"is one notebook, named after its folder. {remedy}"
                )
        return errors

    def lost_exams(self) -> list[str]:
        """Return the exams that have a placeholder in source/ but no folder in exams/."""
        listed = [path.name for path in self.source.glob("*") if exam_folder.is_placeholder(path)]
        return sorted(set(listed).difference(self.exams()))

    def submitted(self, student: str, lesson: str) -> Path:
        return self._folder(self.directory.submitted_directory, student, lesson)

    def autograded(self, student: str, lesson: str) -> Path:
        return self._folder(self.directory.autograded_directory, student, lesson)

    def feedback(self, student: str, lesson: str) -> Path:
        return self._folder(self.directory.feedback_directory, student, lesson)

    def _folder(self, step: str, student: str, lesson: str) -> Path:
        return Path(self.directory.format_path(step, student, lesson))

    def submitters(self) -> set[str]:
        """Return every student who has a folder in submitted/, even an empty one."""
        layout = self.submitted("\0", "\1")
        named = next(path for path in (*reversed(layout.parents), layout) if "\0" in path.name)
        pattern = glob.escape(str(named)).replace("\0", "*").replace("\1", "*")
        name = re.compile(re.escape(named.name).replace("\0", "(.+)").replace("\1", ".+"))
        folders = (os.path.basename(path) for path in glob.glob(pattern) if os.path.isdir(path))
        return {found[1] for found in map(name.fullmatch, folders) if found} - {"__MACOSX"}

    def has_work(self, lesson: str) -> bool:
        return any(self.submitted(student, lesson).is_dir() for student in self.submitters())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the course for a command that changes it. The lock is reentrant."""
        lock = FileLock(self.root / ".hostwait.lock", is_singleton=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another hostwait command is running in {self.root}. "
                "Nothing was changed. Run this one again when it has finished."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.root}: {error.strerror}.") from None
        try:
            if lock.lock_counter == 1:
                steps = self.directory.autograded_directory, self.directory.feedback_directory
                for step in ("", *steps):
                    staging.remove_leftovers(self.root / step)
            yield
        finally:
            lock.release()
