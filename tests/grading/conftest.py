"""Fixtures for the grading tests: a tiny course and a shared runner."""

import pytest

from grading.courses import FLAGS, Classroom, tiny_lesson
from hostwait.classroom.plugins.grade_submission import GradeSubmission
from hostwait.runner.grader.run import Runner


@pytest.fixture(scope="session")
def tiny_template(tmp_path_factory):
    return Classroom(tmp_path_factory.mktemp("template")).make(tiny_lesson())


@pytest.fixture
def tiny(tiny_template, tmp_path):
    """A released course of the tiny lesson, with no students yet."""
    return tiny_template.copy_to(tmp_path / "course")


class _Kept(Runner):
    def close(self):
        pass


@pytest.fixture(scope="module")
def one_runner():
    """Commands on the tiny lesson share a runner, since starting one takes most of their time."""
    runner = _Kept([], sandbox=not FLAGS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GradeSubmission, "runner", lambda *arguments: runner)
        yield
    Runner.close(runner)
