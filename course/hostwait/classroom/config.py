"""How hostwait plugs into nbgrader. A course's nbgrader_config.py calls `configure`."""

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
    """Set up nbgrader's pipelines for hostwait's lessons."""
    # To make a gradebook nbgrader runs `alembic`, which only an activated environment can find.
    if not shutil.which("alembic"):
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    ours = {
        ClearSolutions: ClearAnswers,
        ClearHiddenTests: TrimHiddenTests,
        SaveCells: UpdateCells,
        CheckCellMetadata: CheckCells,
    }
    c.GenerateAssignment.preprocessors = [
        ours.get(step, step) for step in GenerateAssignment.preprocessors.default()
    ]
    c.GenerateAssignment.exporter_class = GenerateButton
    c.Autograde.exporter_class = AutogradeButton
    c.Autograde.sanitize_preprocessors = [GradeSubmission]
    c.Autograde.autograde_preprocessors = [SaveAutoGrades, AssignLatePenalties, CheckCellMetadata]
    c.GenerateFeedback.exporter_class = FeedbackButton
    c.GenerateFeedback.preprocessors = [GetGrades]
    c.ExportApp.plugin_class = FinalScores
    c.ExchangeFactory.release_feedback = ReleaseCurrentFeedback
    # nbgrader copies a lesson's other files into release/, with any solution that they hold.
    c.CourseDirectory.ignore = [".*", "*.pyc", "__pycache__", "feedback"]
