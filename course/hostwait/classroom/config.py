"""Connects hostwait to nbgrader. A course's nbgrader_config.py calls `configure`."""

import os
import shutil
import sysconfig

from nbgrader.converters import GenerateAssignment
from nbgrader.preprocessors import (
    AssignLatePenalties,
    CheckCellMetadata,
    ClearHiddenTests,
    ClearSolutions,
    GetGrades,
    SaveAutoGrades,
    SaveCells,
)
from traitlets.config import Config

from hostwait.classroom.plugins.final_scores import FinalScores, ReleaseCurrentFeedback
from hostwait.classroom.plugins.formgrader import AutogradeButton, FeedbackButton, GenerateButton
from hostwait.classroom.plugins.grade_submission import GradeSubmission
from hostwait.classroom.release.gradebook_cells import UpdateCells
from hostwait.classroom.release.stubs import ClearAnswers, TrimHiddenTests
from hostwait.classroom.release.validation import CheckCells


def configure(c: Config) -> None:
    """Add hostwait's release, grading, feedback and export steps to nbgrader's configuration `c`.

    Example:
        c = get_config()  # In nbgrader_config.py. Put your own settings after these lines.
        configure(c)
    """
    # nbgrader runs `alembic` to create a gradebook. It is on PATH only in an activated environment.
    if not shutil.which("alembic"):
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    replacements = {
        ClearSolutions: ClearAnswers,
        ClearHiddenTests: TrimHiddenTests,
        SaveCells: UpdateCells,
        CheckCellMetadata: CheckCells,
    }
    c.GenerateAssignment.preprocessors = [
        replacements.get(step, step) for step in GenerateAssignment.preprocessors.default()
    ]
    c.GenerateAssignment.exporter_class = GenerateButton
    c.Autograde.exporter_class = AutogradeButton
    c.Autograde.sanitize_preprocessors = [GradeSubmission]
    c.Autograde.autograde_preprocessors = [SaveAutoGrades, AssignLatePenalties, CheckCellMetadata]
    c.GenerateFeedback.exporter_class = FeedbackButton
    c.GenerateFeedback.preprocessors = [GetGrades]
    c.ExportApp.plugin_class = FinalScores
    c.ExchangeFactory.release_feedback = ReleaseCurrentFeedback
    # nbgrader copies a lesson's other files into release/. These files may contain solutions.
    c.CourseDirectory.ignore = [".*", "*.pyc", "__pycache__", "feedback"]
