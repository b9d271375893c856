"""The course fixture for the tests of learning management systems (LMS)."""

import shutil

import pytest

from lms.tiny import Class, make_course


@pytest.fixture(scope="session")
def pristine_course(tmp_path_factory):
    return make_course(tmp_path_factory.mktemp("pristine"))


@pytest.fixture
def course(pristine_course, tmp_path, monkeypatch):
    """A released course of two tiny lessons, with no students, as the working folder."""
    root = shutil.copytree(pristine_course, tmp_path / "course")
    monkeypatch.chdir(root)
    return Class(root)
