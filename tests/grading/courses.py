"""Small courses to grade, and notebooks as learners hand them in."""

import copy
import csv
import functools
import io
import json
import shutil
import subprocess
import sys
import zipfile
from contextlib import chdir

from click.testing import CliRunner
from nbgrader import api
from nbgrader.apps import NbGraderAPI

from hostwait import lessons
from hostwait.classroom.course import Course
from hostwait.classroom.grading import results
from hostwait.classroom.release.publish import generate
from hostwait.cli import main
from hostwait.runner.sandbox import unavailable

# nbgrader starts a process for each new gradebook, to learn a version that never changes.
api.get_alembic_version = functools.cache(api.get_alembic_version)

TINY = "01_tiny"
SECRET = "secret_input"
FLAGS = ["--no-sandbox"] if unavailable() else []
COMMAND = [sys.executable, "-m", "hostwait"]

RIGHT = {
    "double": "def double(number):\n    return 2 * number",
    "area": "def area(radius):\n    return math.pi * radius**2",
}


def cell(source, name=None, kind="code", **marks):
    made = {"cell_type": kind, "metadata": {}, "source": source}
    if kind == "code":
        made |= {"outputs": [], "execution_count": None}
    if name:
        locked = not marks.get("solution")
        flags = {"grade": False, "solution": False, "task": False, "locked": locked}
        made["id"] = name
        made["metadata"]["nbgrader"] = {"schema_version": 3, "grade_id": name, **flags, **marks}
    return made


def _answer(name):
    head, body = RIGHT[name].split("\n")
    source = f"{head}\n    ### BEGIN SOLUTION\n{body}  # model answer\n    ### END SOLUTION"
    return cell(source, name, solution=True)


def check(name, visible, hidden, points=1):
    source = f"{visible}\n### BEGIN HIDDEN TESTS\n{hidden}\n### END HIDDEN TESTS".lstrip()
    return cell(source, name, grade=True, points=points)


def tiny_lesson():
    """A lesson with 4 autograded and 2 manual points. It imports no torch, so it grades quickly."""
    cells = [
        cell("# A tiny lesson", "title", "markdown"),
        cell("import math", "setup"),
        cell("def near(a, b):\n    return abs(a - b) < 1e-9", "given_near"),
        cell("factors = [1]", "factors_demo"),
        cell("factors.append(2)", "append_demo"),
        cell("print('a demonstration ran')", "unused_demo"),
        cell("Write `double`.", "double_prompt", "markdown"),
        _answer("double"),
        check(
            "double_small", "assert double(2) == 4", f"{SECRET} = 731\nassert double(731) == 1462"
        ),
        check("double_negative", "", "assert sum([double(-1)]) == -2"),
        cell("Write `area`.", "area_prompt", "markdown"),
        _answer("area"),
        check(
            "area_value", "assert near(area(1), math.pi)", "assert near(area(2), 4 * math.pi)", 2
        ),
        cell("Say why.", "why_prompt", "markdown"),
        cell("Because.", "why", "markdown", solution=True, grade=True, points=2),
        cell("The end.", "end", "markdown"),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}, "cells": cells}


class Work:
    """A notebook that is being edited. Each edit returns it, so that edits can be chained."""

    def __init__(self, notebook):
        self.notebook = copy.deepcopy(notebook)
        self.cells = self.notebook["cells"]

    def __getitem__(self, name):
        return next(each for each in self.cells if each.get("id") == name)

    def write(self, **sources):
        for name, source in sources.items():
            self[name]["source"] = source
        return self

    def add(self, after, *sources, kind="code"):
        at = self.cells.index(self[after]) + 1
        self.cells[at:at] = [s if isinstance(s, dict) else cell(s, kind=kind) for s in sources]
        return self

    def duplicate(self, name, source=None):
        twin = {**copy.deepcopy(self[name]), "id": "a-copy"}
        return self.add(name, twin if source is None else {**twin, "source": source})

    def delete(self, *names):
        for name in names:
            self.cells.remove(self[name])
        return self

    def set(self, name, **fields):
        self[name].update(fields)
        return self

    def tag(self, tag):
        for each in self.cells:
            if each["metadata"].get("nbgrader", {}).get("grade"):
                each["metadata"]["tags"] = [tag]
        return self

    def reverse(self):
        self.cells.reverse()
        return self

    def strip(self):
        for each in self.cells:
            each["metadata"] = {}
            each.pop("id", None)
        self.notebook |= {"metadata": {}, "nbformat_minor": 4}
        return self

    @property
    def text(self):
        return json.dumps(self.notebook, indent=1)


class Classroom:
    """A course folder with one lesson."""

    def __init__(self, root, lesson=TINY, answers=RIGHT):
        self.root, self.lesson, self.answers = root, lesson, answers
        self.source = lessons.notebook_path(root / "source", lesson)

    def make(self, notebook):
        self.source.parent.mkdir(parents=True)
        self.source.write_text(json.dumps(notebook))
        shutil.copyfile(lessons.DATA / "nbgrader_config.py", self.root / "nbgrader_config.py")
        self.configure(f"c.GradeSubmission.sandbox = {not FLAGS}")
        generate(self.course, self.lesson)
        return self

    def copy_to(self, root):
        shutil.copytree(self.root, root)
        return Classroom(root, self.lesson, self.answers)

    @property
    def course(self):
        return Course(self.root)

    def configure(self, *lines):
        with (self.root / "nbgrader_config.py").open("a") as file:
            file.write("\n".join(["", *lines, ""]))

    def blank(self):
        released = lessons.notebook_path(self.root / "release", self.lesson)
        return Work(json.loads(released.read_bytes()))

    def right(self, **other):
        return self.blank().write(**{**self.answers, **other})

    def edit_source(self, edit):
        self.source.write_text(edit(Work(json.loads(self.source.read_bytes()))).text)

    def folder(self, student, step="submitted"):
        return self.root / step / student / self.lesson

    def hand_in(self, student, work):
        """`work` is a notebook, its text or bytes, or a dict of those by file name."""
        self.folder(student).mkdir(parents=True, exist_ok=True)
        named = work if isinstance(work, dict) else {f"{self.lesson}.ipynb": work}
        for name, content in named.items():
            content = content.text if isinstance(content, Work) else content
            path = self.folder(student) / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def hostwait(self, *arguments, fails=False):
        with chdir(self.root):
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        self.stdout = result.stdout
        return result.output

    def grade(self, *arguments):
        self.output = self.hostwait("grade", *arguments)
        self.rows = self.current_rows()
        return self.rows

    def current_rows(self):
        return {row.student: row for row in results.rows(self.course, self.lesson)}

    def exported(self):
        """The lines of `hostwait export`, by student."""
        self.hostwait("export", self.lesson)
        return {line["student"]: line for line in csv.DictReader(io.StringIO(self.stdout))}

    def enrol_from_canvas(self, *students):
        """Their Canvas ids count up from 101."""
        self.canvas_ids = {student: 101 + at for at, student in enumerate(students)}
        lines = [f"Student,ID,SIS User ID,SIS Login ID,Section,{self.lesson} (1)"]
        lines += ["Points Possible,,,,,6"]
        lines += [f"{who},{number},,{who},A," for who, number in self.canvas_ids.items()]
        (self.root / "canvas.csv").write_text("\n".join(lines))
        self.hostwait("roster", "canvas.csv")

    def collect(self, student, work, late=False):
        name = f"{student}_{'LATE_' * late}{self.canvas_ids[student]}_9_{self.lesson}.ipynb"
        with zipfile.ZipFile(self.root / "download.zip", "w") as archive:
            archive.writestr(name, getattr(work, "text", work))
        self.hostwait("collect", self.lesson, "download.zip")

    def uploaded(self):
        """Returns the scores to upload to Canvas, where the lesson is worth 6 points."""
        self.hostwait("export", self.lesson, "--to", "canvas")
        lines = list(csv.reader(io.StringIO(self.stdout.lstrip("\ufeff"))))[2:]
        return {line[3]: float(line[5]) for line in lines if line[5]}

    def press(self, button, *student):
        """Does the same as pressing one of Formgrader's buttons."""
        course = self.course
        buttons = NbGraderAPI(course.directory, config=course.config)
        return getattr(buttons, button)(self.lesson, *student)

    def set_due(self, date):
        with self.course.gradebook() as gradebook:
            gradebook.update_or_create_assignment(self.lesson, duedate=date)

    def extend(self, student, days):
        self.hostwait("extend", self.lesson, student, f"--days={days}" if days else "--undo")

    def is_flagged(self, student):
        with self.course.gradebook() as gradebook:
            return gradebook.find_submission_notebook(self.lesson, self.lesson, student).flagged

    def nbgrader(self, *arguments):
        command = [sys.executable, "-m", "nbgrader", *arguments]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def autograded(self, student):
        path = self.folder(student, "autograded") / f"{self.lesson}.ipynb"
        return Work(json.loads(path.read_bytes()))

    def feedback(self, student):
        return (self.folder(student, "feedback") / f"{self.lesson}.html").read_text("utf-8")

    def mark(self, student, name, comment=None, **fields):
        """Gives a manual mark, as a click in Formgrader does."""
        with self.course.gradebook() as gradebook:
            where = (name, self.lesson, self.lesson, student)
            if comment:
                gradebook.find_comment(*where).manual_comment = comment
            for field, value in {**fields, "needs_manual_grade": False}.items() if fields else ():
                setattr(gradebook.find_grade(*where), field, value)
            gradebook.db.commit()

    def gradebook_score(self, student):
        with self.course.gradebook() as gradebook:
            return gradebook.find_submission(self.lesson, student).score
