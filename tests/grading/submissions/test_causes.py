"""Tests that points are lost only for errors in the student's answer.

Any other problem is repaired, or the submission gets the status `review`.
"""

import base64
import json
import os
import subprocess
import sys

import nbformat
import pytest
from nbconvert import HTMLExporter

from grading.courses import COMMAND, RIGHT, TINY, Classroom, Work, tiny_lesson
from hostwait.classroom.release.publish import generate
from hostwait.notebooks import files
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.names import names
from hostwait.notebooks.standalone_markers import BEGIN, END, TITLE
from hostwait.runner.grader.run import Runner

FILE = f"{TINY}.ipynb"
DOUBLE = RIGHT["double"]
WRONG = "def double(number):\n    return 4"
HELPED = "from helpers import times_two\ndef double(number):\n    return times_two(number)"
HELPER = "def times_two(number):\n    return number * 2"
READS = "def double(number):\n    return number * int(open('factor.txt').read(1))"
LACKED = "from no_such_bars import bar"
WORDS = "It is so because the host must wait."
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
PNG += "AAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
CHECKER = f"{TITLE}\n{BEGIN}\nraise SystemExit('{'x' * 600_000}')\n{END}\n"

SUBMISSIONS = {}


def expect(status, score, says="", **works):
    """Registers submissions with their expected status and score.

    `says` must appear in the message or in a repair note. If it is empty, there must be no message
    and no repair.
    """
    SUBMISSIONS.update({name: (work, status, score, says) for name, work in works.items()})


expect(
    "graded",
    4,
    "The lines after it were run",
    import_above=lambda r: r.right(double=f"\n\n{LACKED}\n{DOUBLE}"),
    input_above=lambda r: r.right(double=f"name = input()\n{DOUBLE}"),
    file_above=lambda r: r.right(double=f"notes = open('notes.txt')\n{DOUBLE}"),
    import_in_an_added_cell=lambda r: r.right(double="double = lambda n: times_two(n)").add(
        "title", f"{LACKED}\n{HELPER}"
    ),
    import_in_the_setup=lambda r: r.right(
        setup=f"import math\n{LACKED}\nfrom operator import mul",
        double="double = lambda n: mul(n, 2)",
    ),
)
expect(
    "review",
    2,
    "could not import no_such_bars",
    needs_an_added_import=lambda r: r.right(double="double = lambda n: bar(n)").add(
        "title", LACKED
    ),
    needs_an_import_in_the_setup=lambda r: r.right(
        setup=f"import math\n{LACKED}", double="double = lambda n: bar(n)"
    ),
    imports_when_called=lambda r: r.right(double=f"def double(n):\n    {LACKED}"),
    imports_under_a_magic=lambda r: r.right(double=f"%%time\n{LACKED}\n{DOUBLE}"),
)
expect("review", 2, "asked for input", asks=lambda r: r.right(double="double = lambda n: input()"))
expect("review", 2, "factor.txt", file_not_handed_in=lambda r: r.right(double=READS))
expect(
    "review",
    2,
    "more than 20 MB",
    file_too_large=lambda r: {
        FILE: r.right(double=READS),
        "factor.txt": b"2" * (files.MAX_SUPPORT_BYTES + 1),
    },
)
expect(
    "review",
    2,
    "failed",
    failing_helper=lambda r: r.right(double="double = lambda n: n * BY").add("title", "BY = 2 / 0"),
    helper_that_is_not_python=lambda r: r.right(double="double = lambda n: times_two(n)").add(
        "end", HELPER + "("
    ),
    failing_change=lambda r: r.right(double="double = lambda n: n * by[-1]").add(
        "title", "by = [1]", "by.append(two)"
    ),
)
expect(
    "review",
    2,
    "did not finish",
    helper_that_crashes=lambda r: r.right(double="double = lambda n: times_two(n)").add(
        "title", f"{HELPER}\nimport os; os._exit(1)"
    ),
)
expect(
    "graded",
    2,
    wrong_and_tried_out=lambda r: r.right(double=WRONG).add(
        "double", "got = double(3)\nassert got == 6", "out = double()\nprint(out)"
    ),
    wrong_with_a_later_failure=lambda r: r.right(double=WRONG).add("end", LACKED),
    blank_with_a_failure=lambda r: r.blank().write(area=RIGHT["area"]).add("title", LACKED),
    wrong_with_a_helper=lambda r: {FILE: r.right(double=WRONG), "helpers.py": HELPER},
    wrong_with_the_checker=lambda r: r.right(double=WRONG).add("title", CHECKER),
)
expect(
    "graded",
    4,
    with_the_checker=lambda r: r.right().add("title", CHECKER),
    helper_in_the_checker=lambda r: r.right(double="double = lambda n: times_two(n)").add(
        "title", CHECKER + HELPER
    ),
    comprehension=lambda r: r.right().add("double", "[double for double in range(3)]"),
)
expect(
    "graded",
    4,
    "was graded as",
    both_in_a_folder=lambda r: {f"work/{FILE}": r.right(double=HELPED), "work/helpers.py": HELPER},
    helper_above_the_folder=lambda r: {f"a/{FILE}": r.right(double=HELPED), "helpers.py": HELPER},
    folder_named_as_the_notebook=lambda r: {
        f"{FILE}/{FILE}": r.right(double=HELPED),
        f"{FILE}/helpers.py": HELPER,
    },
    beside_such_a_folder=lambda r: {"mine.ipynb": r.right(), f"{FILE}/a": "", f"{FILE}/b": ""},
)
expect("unreadable", None, "no notebook", only_such_a_folder=lambda r: {f"{FILE}/a": "", "b": ""})
expect(
    "graded",
    4,
    "was used as",
    renamed_by_canvas=lambda r: {FILE: r.right(double=HELPED), "helpers-1.py": HELPER},
    renamed_by_a_browser=lambda r: {FILE: r.right(double=READS), "factor (2).txt": "2"},
)
expect(
    "review",
    2,
    "differs from it",
    two_helpers=lambda r: {
        FILE: r.right(double=HELPED),
        "helpers.py": "times_two = abs",
        "helpers-1.py": HELPER,
    },
)
expect(
    "review",
    2,
    "may be",
    answer_in_a_file=lambda r: {FILE: r.blank().write(area=RIGHT["area"]), "mine.py": DOUBLE},
    answer_in_a_text_cell=lambda r: (
        r.blank().write(area=RIGHT["area"]).add("double", DOUBLE, kind="markdown").write(why="So.")
    ),
)
expect("review", 0, "not unpacked", zipped=lambda r: {FILE: r.blank(), "work.zip": "PK"})
expect("review", 0, "not be read", damaged=lambda r: {FILE: r.blank(), "mine.ipynb": "{"})
expect(
    "review",
    4,
    "may be it",
    written_as_a_string=lambda r: r.right().add("why", f"answer = {WORDS!r}"),
    written_as_a_comment_elsewhere=lambda r: r.right().add("end", f"# {WORDS}"),
    written_over_the_question=lambda r: r.right(why_prompt=WORDS),
)
expect("review", 4, "picture", lost_picture=lambda r: r.right(why="![](attachment:gone.png)"))

WRITTEN = {
    "bare": lambda r: r.right().add("why", WORDS),
    "comment": lambda r: r.right().add("why_prompt", f"# {WORDS}"),
    "quoted": lambda r: r.right().add("why", f'"""{WORDS}"""'),
}
PICTURES = {
    "pasted": lambda r: r.right(why="See ![a b](attachment:a%20b.png)").set(
        "why", attachments={"a b.png": {"image/png": [PNG[:9], PNG[9:]]}}
    ),
    "inline": lambda r: r.right(why=f"<script>x</script>\n![](data:image/png;base64,{PNG})"),
    "twice": lambda r: r.right(why=f"![](data:image/png;base64,{PNG}) " * 2),
    "file": lambda r: {
        FILE: r.right(why='<img src="p.png" onload="x">'),
        "p.png": base64.b64decode(PNG),
    },
}


@pytest.fixture(scope="module")
def graded(tiny_template, tmp_path_factory):
    room = tiny_template.copy_to(tmp_path_factory.mktemp("causes") / "course")
    for student, work in ({k: v[0] for k, v in SUBMISSIONS.items()} | WRITTEN | PICTURES).items():
        room.hand_in(student, work(room))
    room.grade()
    return room


@pytest.mark.parametrize("student", SUBMISSIONS)
def test_status_score_and_explanation(graded, student):
    _, status, score, says = SUBMISSIONS[student]
    row = graded.rows[student]
    notes = " ".join([row.message, *row.record.repairs]).strip()
    assert (row.status, row.score) == (status, score), notes
    assert says in notes if says else not notes


@pytest.mark.parametrize("student", WRITTEN)
def test_words_in_a_new_code_cell_are_the_written_answer(graded, student):
    assert (graded.rows[student].status, graded.rows[student].needs_manual_grade) == (
        "graded",
        True,
    )
    assert WORDS in graded.autograded(student)["why"]["source"]


@pytest.mark.parametrize("student", PICTURES)
def test_a_picture_reaches_the_marker_and_the_feedback_and_no_script_does(graded, student):
    notebook = nbformat.reads(graded.autograded(student).text, 4)
    nbformat.validate(notebook)
    page, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)
    assert f'src="data:image/png;base64,{PNG}"' in page
    assert "<script>x" not in page and "onload" not in page
    assert PNG in graded.feedback(student) and "attachment:" not in graded.feedback(student)
    assert graded.rows[student].needs_manual_grade


def renamed(work):
    """The function `double` is now `twice`, in its cells' ids too."""
    return Work(json.loads(work.text.replace("double", "twice")))


@pytest.mark.parametrize(
    ("edit", "right", "wrong"),
    [
        (renamed, ("review", 2), ("review", 2)),
        (
            lambda w: Work(json.loads(w.text.replace("double(", "twice("))),
            ("review", 2),
            ("review", 2),
        ),
        (
            lambda w: Work(json.loads(w.text.replace('"double"', '"doubling"'))),
            ("graded", 4),
            ("review", 2),
        ),
        (lambda w: w.write(double_prompt="Write it again."), ("graded", 4), ("review", 2)),
        (
            lambda w: w.write(area_prompt="Write it.").delete("end", "double_negative"),
            ("graded", 3),
            ("graded", 2),
        ),
    ],
    ids=["exercise", "function", "cell", "prompt", "elsewhere"],
)
def test_a_notebook_of_another_release(tiny, edit, right, wrong):
    works = {"right": tiny.right(), "wrong": tiny.right(double=WRONG)}
    tiny.edit_source(edit)
    generate(tiny.course, TINY)
    for student, work in works.items():
        tiny.hand_in(student, work)
    rows = tiny.grade()
    assert [(rows[student].status, rows[student].score) for student in works] == [right, wrong]


def test_a_lessons_data_is_there_however_large_and_through_links(tmp_path):
    sizes = "[os.path.getsize(name) for name in ('big', 'link', 'data/small')]"
    setup = f"import math, os\nassert {sizes} == [{files.MAX_SUPPORT_BYTES + 1}, 1, 1]"
    room = Classroom(tmp_path / "course").make(Work(tiny_lesson()).write(setup=setup).notebook)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/small").write_text("x")
    (room.source.parent / "big").write_bytes(bytes(files.MAX_SUPPORT_BYTES + 1))
    os.symlink(tmp_path / "elsewhere/small", room.source.parent / "link")
    os.symlink(tmp_path / "elsewhere", room.source.parent / "data")
    room.hand_in("in-the-way", {FILE: room.right(), "data": "", "link/a": ""})
    room.hand_in("edited", {FILE: room.right(double=WRONG), "link": "mine"})
    rows = room.grade()
    assert (rows["in-the-way"].status, rows["in-the-way"].score) == ("graded", 4)
    assert rows["edited"].status == "review" and "link was ignored" in rows["edited"].message


def test_a_submission_that_breaks_the_setup_cell_stops_nobody_else(tmp_path):
    room = Classroom(tmp_path).make(Work(tiny_lesson()).write(setup="import math, kit").notebook)
    (room.source.parent / "kit.py").write_text("")
    room.hand_in("a", {FILE: room.right(), "kit/__init__.py": "1 / 0"})
    room.hand_in("b", room.right())
    assert [row.status for row in room.grade().values()] == ["review", "graded"]


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")
def test_a_failure_caused_by_the_graders_machine_is_transient(tiny):
    lesson = Lesson.read(tiny.source)
    answers = {
        "import os\ndouble = lambda n: os.kill(os.getpid(), 9)": ("review", True),
        "def double(n):\n    with open('/dev/full', 'w') as f: f.write('x')": ("review", True),
        "double = lambda n: bytes(10**12)": ("crashed", False),
    }
    with Runner([lesson], sandbox=False) as runner:
        for answer, expected in answers.items():
            tiny.hand_in("a", tiny.right(double=answer))
            outcome = runner.run(lesson, tiny.folder("a"))
            assert (outcome.status, outcome.transient) == expected, outcome.message


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_work_that_met_the_graders_own_memory_limit_is_run_again(tiny):
    tiny.hand_in("a", tiny.right(double="double = lambda n: len(bytes(1500 << 20)) and 2 * n"))
    cramped = ["sh", "-c", 'ulimit -d 1200000; exec "$@"', "sh", *COMMAND, "grade"]
    subprocess.run(cramped, cwd=tiny.root, check=True, capture_output=True)
    row = tiny.current_rows()["a"]
    assert row.status in ("review", "ungraded") and "less memory" in row.message
    row = tiny.grade()["a"]
    assert (row.status, row.score) == ("graded", 4)


@pytest.mark.parametrize(
    ("source", "binds"),
    [
        ("[a for a in b]", set()),
        ("c = {a: d for a, d in b}; {e for e in c}", {"c"}),
        ("[(kept := a) for a in b]", {"kept"}),
        ("a = 1\nprint([a for a in b])", {"a"}),
    ],
)
def test_a_comprehensions_variable_is_not_the_cells(source, binds):
    assert names(source).binds == binds
