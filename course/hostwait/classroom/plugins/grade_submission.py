"""Defines the grading settings, and a preprocessor that repairs and sandboxes submissions.

`grading.autograde` grades lessons and exams. This preprocessor grades other nbgrader assignments.
"""

import os
import weakref
from pathlib import Path
from typing import Any

import nbformat
from nbconvert.exporters import NotebookExporter
from nbformat import NotebookNode
from nbgrader.api import Gradebook
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import NbGraderPreprocessor
from traitlets import Bool, Float, Integer, default

from hostwait.classroom.grading.record import GradingRecord, work_digest
from hostwait.classroom.reference import lesson_digest, private_folders, read_reference
from hostwait.classroom.release.gradebook_cells import save_cells
from hostwait.errors import UserError
from hostwait.notebooks.lesson import Lesson
from hostwait.runner.grader.run import Runner
from hostwait.runner.limits import Limits


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class GradeSubmission(NbGraderPreprocessor):
    """Rebuilds a submission from the source and runs it. `hostwait grade` uses its settings too.

    Example:
        c.GradeSubmission.timeout = 60  # Seconds per cell. Set these in nbgrader_config.py.
        c.GradeSubmission.memory_mb = 4096  # Per notebook.
        c.GradeSubmission.sandbox = False  # Only for code that you trust.
    """

    sandbox = Bool(True, help="Whether submissions run in the sandbox.").tag(config=True)
    timeout = Float(min=0.1, help="Seconds that one cell may take.").tag(config=True)
    memory_mb = Integer(Limits.memory_mb, min=64, help="Memory for one notebook.").tag(config=True)

    @default("timeout")
    def _timeout_of_nbgrader(self) -> float:
        for section in ("Execute", "ExecutePreprocessor"):
            if section in self.config and (self.config[section].get("timeout") or 0) > 0:
                return float(self.config[section].timeout)
        return Limits.seconds

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory_mb)

    def runner(self, directory: CourseDirectory, lessons: list[Lesson], sandbox: bool) -> Runner:
        private = private_folders(directory)
        return Runner(
            lessons, sandbox=sandbox and self.sandbox, private=private, limits=self.limits
        )

    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        where, exporter = resources["nbgrader"], self.parent
        student, assignment, name = where["student"], where["assignment"], where["notebook"]
        directory = exporter.parent.coursedir
        # Cache on the exporter, because nbgrader creates new preprocessors for each submission.
        if (assignment, name) not in exporter.prepared:
            source = directory.format_path(directory.source_directory, ".", assignment)
            path = Path(source, f"{name}.ipynb")
            lesson = read_reference(directory, self.config, assignment, path)
            with Gradebook(directory.db_url, directory.course_id) as gradebook:
                nodes = [cell.node for cell in lesson.cells]
                save_cells(gradebook, assignment, name, nodes, lesson.metadata)
            runner = self.runner(directory, [lesson], sandbox=True)
            weakref.finalize(exporter, runner.close)
            exporter.prepared[assignment, name] = lesson, runner
        lesson, runner = exporter.prepared[assignment, name]
        folder = Path(resources["metadata"]["path"])
        digest = work_digest(folder)
        try:
            outcome = runner.run(lesson, folder if name == assignment else folder / f"{name}.ipynb")
        finally:
            if directory.student_id == student:  # Formgrader grades one student and keeps running.
                del exporter.prepared[assignment, name]
                runner.close()
        if outcome.notebook is None:
            raise UserError(outcome.message)
        for note in filter(None, [outcome.message, *outcome.repairs]):
            self.log.warning("%s: %s", student, note)
        if name == assignment:
            target = directory.format_path(directory.autograded_directory, student, assignment)
            Path(target).mkdir(parents=True, exist_ok=True)
            GradingRecord.of(outcome, digest, lesson_digest(lesson, self.limits)).write(
                Path(target)
            )
        return nbformat.from_dict(outcome.notebook), resources


class SubmissionExporter(NotebookExporter):
    """Lets GradeSubmission read the submitted file, as it tolerates more damage than nbgrader."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.prepared: dict[tuple[str, str], tuple[Lesson, Runner]] = {}

    def from_file(self, file_stream: Any, resources: Any = None, **options: Any) -> Any:
        if any(isinstance(step, GradeSubmission) for step in self._preprocessors):
            return self.from_notebook_node(nbformat.v4.new_notebook(), resources, **options)
        return super().from_file(file_stream, resources, **options)
