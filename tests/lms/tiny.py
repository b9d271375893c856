"""A course of two tiny lessons that need no torch, and the files that an LMS would give."""

import csv
import io
import shutil
import zipfile

import nbformat
from click.testing import CliRunner

from hostwait import lessons
from hostwait.classroom.course import CONFIG, Course
from hostwait.classroom.release.publish import generate
from hostwait.cli import main
from hostwait.runner import sandbox

LESSON = "01_double_it"
OTHER = "02_halve_it"
RIGHT = {"double": "def double(x):\n    return 2 * x", "negate": "def negate(x):\n    return -x"}
HALF_RIGHT = {**RIGHT, "double": "def double(x):\n    return x + 2"}
SECRET = "987654"

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz (500),HW 1: Double it (501),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,5.00,10.00,(read only)
"Ash, Émile",101,00011,ash1,Lab 1,EX,,0.00
"Birch, Bé",102,00012,birch2,Lab 1,4.50,,90.00
"Cedar, Cy",103,00013,cedar3,Lab 2,N/A,,0.00
"Student, Test",199,,4c96f8dbf95063694a3d07b5f26dd8587cba9abb,Lab 1,,,0.00
"""
HOMEWORK = "HW 1: Double it (501)"
MOODLE = """\
Identifier,"Full name","Email address",Status,Grade,"Maximum Grade","Grade can be changed",\
"Last modified (submission)","Last modified (grade)","Feedback comments"
"Participant 71","Émile Ash",ash1@example.edu,"Submitted for grading",,100.00,Yes,\
"Monday, 5 October 2026, 2:03 PM",-,
"Participant 72","Bé Birch",birch2@example.edu,"Submitted for grading - 2 days late",,100.00,Yes,\
"Friday, 9 October 2026, 12:30 AM",-,"- see me"
"Participant 73","Cy Cedar",cedar3@example.edu,"No submission",,100.00,Yes,-,-,
"""
MOODLE_GERMAN = """\
ID,"Vollständiger Name",E-Mail-Adresse,Status,Bewertung,Bestwertung,\
"Bewertung kann geändert werden","Zuletzt geändert (Abgabe)","Zuletzt geändert (Bewertung)"
Teilnehmer/in71,"Émile Ash",ash1@example.edu,"Zur Bewertung abgegeben",,"10,00",Ja,\
"Montag, 5. Oktober 2026, 14:03",-
Teilnehmer/in72,"Bé Birch",birch2@example.edu,"Zur Bewertung abgegeben",,"10,00",Ja,\
"Freitag, 9. Oktober 2026, 00:30",-
"""


def _cell(grade_id, source, points=None, make=nbformat.v4.new_code_cell, solution=False):
    roles = {"grade": points is not None, "solution": solution, "locked": not solution}
    roles |= {"grade_id": grade_id, "schema_version": 3, "task": False}
    if points is not None:
        roles["points"] = points
    return make(source, id=grade_id, metadata={"nbgrader": roles})


def _answer(name):
    signature, body = RIGHT[name].split("\n")
    source = f"{signature}\n    ### BEGIN SOLUTION\n{body}\n    ### END SOLUTION"
    return _cell(name, source, solution=True)


def make_course(root, names=(LESSON, OTHER)):
    hidden = (
        f"### BEGIN HIDDEN TESTS\nassert double({SECRET}) == 2 * {SECRET}\n### END HIDDEN TESTS"
    )
    for lesson in names:
        cells = [
            _cell("title", f"# {lesson}", make=nbformat.v4.new_markdown_cell),
            _cell("setup", "import math"),
            _answer("double"),
            _cell("double_small", "assert double(2) == 4", 1),
            _cell("double_large", hidden, 1),
            _answer("negate"),
            _cell("negate_value", "assert negate(3) == -3", 1),
        ]
        if lesson == OTHER:
            cells.append(_cell("essay", "Because.", 2, nbformat.v4.new_markdown_cell, True))
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        path = lessons.notebook_path(root / "source", lesson)
        path.parent.mkdir(parents=True)
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    shutil.copyfile(lessons.DATA / CONFIG, root / CONFIG)
    course = Course(root)
    for lesson in course.lessons():
        generate(course, lesson)
    return root


def rows_of(text, separator=","):
    return list(csv.reader(io.StringIO(text), delimiter=separator))


def uploaded(result, separator=","):
    """The cells of a Canvas upload, as {assignment: {login: grade}}."""
    header, _, *rows = rows_of(result.stdout, separator)
    return {header[at]: {row[3]: row[at] for row in rows} for at in range(5, len(header))}


class Class:
    """Drives the commands in a course folder, which must be the working folder."""

    def __init__(self, root):
        self.root = root
        self.course = Course(root)

    def run(self, *arguments, fails=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == fails, result.output
        return result

    def roster(self, content, name="roster.csv", fails=False):
        path = self.root.parent / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.run("roster", path, fails=fails).output

    def collect(self, files, lesson=LESSON, fails=False):
        """`files` is a zip's bytes, or the content of each of its entries."""
        path = self.root.parent / "download.zip"
        path.write_bytes(files if isinstance(files, bytes) else zipped(files))
        return self.run("collect", lesson, path, fails=fails).output

    def grade(self):
        self.run("grade", *["--no-sandbox"] * bool(sandbox.unavailable()))

    def notebook(self, answers, lesson=LESSON):
        notebook = nbformat.read(lessons.notebook_path(self.root / "release", lesson), 4)
        for cell in notebook.cells:
            cell.source = answers.get(cell.id, cell.source)
        return nbformat.writes(notebook)

    def students(self):
        with self.course.gradebook() as gradebook:
            return {s.id: (s.first_name, s.last_name, s.email) for s in gradebook.students}

    def submitted(self, lesson=LESSON):
        """The text of each student's notebook."""
        paths = self.root.glob(f"submitted/*/{lesson}/{lesson}.ipynb")
        return {path.parents[1].name: path.read_text("utf-8") for path in paths}

    def set_due_date(self, date):
        with self.course.gradebook() as gradebook:
            gradebook.update_or_create_assignment(LESSON, duedate=date)

    def exported(self, *arguments):
        return list(csv.DictReader(io.StringIO(self.run("export", *arguments).stdout)))


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()
