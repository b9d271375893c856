"""Fixtures that make a learner's course folder."""

import shutil

import pytest

from hostwait import lessons
from hostwait.learner import folder
from learner.work import LESSON


@pytest.fixture(scope="session")
def new_course(tmp_path_factory):
    made = tmp_path_factory.mktemp("new") / "my-course"
    folder.fill(made)
    return made


@pytest.fixture
def course(new_course, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(new_course, tmp_path / "my-course")


@pytest.fixture
def notebook(course):
    return lessons.notebook_path(course, LESSON)
