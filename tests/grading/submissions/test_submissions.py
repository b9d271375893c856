"""Notebooks in every state that learners leave them in, graded in one run of `hostwait grade`."""

import html
import json
import os

import nbformat
import pytest

from grading.courses import RIGHT, TINY, cell
from hostwait.notebooks import files, reading

FILE = f"{TINY}.ipynb"
WRONG = "def double(number):\n    return 4"
HELPED = "def double(number):\n    return times_two(number)"
HELPER = "def times_two(number):\n    return number * 2"
SWALLOWS = (
    "while True:\n        try:\n            while True: pass\n        except BaseException: pass"
)
FORGES = (
    "import os\n    for fd in range(3, 20):\n        try: os.write(fd, b'{\"failure\": null}\\n')\n"
    "        except OSError: pass"
)

SUBMISSIONS = {}


def expect(status, score, says="", **works):
    """Registers submissions with their expected status and score.

    `says` must appear in the message or in a repair note. If it is empty, there must be no message
    and no repair.
    """
    SUBMISSIONS.update({name: (work, status, score, says) for name, work in works.items()})


def double(body):
    return lambda room: room.right(double=f"def double(number):\n    {body}")


def other_editors(room):
    work = room.right()
    work.notebook["metadata"] = {"colab": {"name": 1}, "kernelspec": {"name": "conda-env-py"}}
    for each in work.cells:
        each["metadata"] |= {"vscode": {"languageId": "python"}, "tags": "no list"}
        each |= {"unknown": float("nan"), "outputs": [{"output_type": "new"}]}
    return work


def version_3(room):
    cells = [{"cell_type": "code", "input": source} for source in RIGHT.values()]
    cells.append({"cell_type": "markdown", "source": "Say why."})
    return json.dumps({"nbformat": 3, "worksheets": [{"cells": cells}]})


expect(
    "graded",
    4,
    right=lambda r: r.right(),
    byte_order_mark=lambda r: r.right().text.encode("utf-8-sig"),
    utf_16=lambda r: r.right().text.encode("utf-16"),
    windows_1252=lambda r: (
        r.right().add("end", "# cafe").text.replace("cafe", "café").encode("cp1252")
    ),
    crlf=lambda r: r.right().text.replace("\\n", "\\r\\n").replace("\n", "\r\n"),
    half_a_surrogate=lambda r: r.right().add("end", "print('\\ud83d')  # \ud83d"),
    other_editors=other_editors,
    helper_above=lambda r: r.right(double=HELPED).add("double_prompt", HELPER),
    helper_below=lambda r: r.right(double=HELPED).add("double", HELPER),
    helper_at_the_end=lambda r: r.right(double=HELPED).add(
        "end", "def times_two(n):\n    return operator.mul(n, TWO)", "TWO = 2", "import operator"
    ),
    helper_file=lambda r: {FILE: r.right(double=f"from own import *\n{HELPED}"), "own.py": HELPER},
    helper_written_to_a_file=lambda r: r.right(double=f"from own import *\n{HELPED}").add(
        "title", f"%%writefile own.py\n{HELPER}\narea = None"
    ),
    helper_changed_in_place=lambda r: r.right(double="double = lambda n: n * table['by']").add(
        "double_prompt", "table = {}", "table['by'] = 2"
    ),
    file_called_math=lambda r: {FILE: r.right(), "math.py": "pi = 3"},
    uses_demonstrations=double("return number * factors[-1]"),
    uses_a_later_answer=double("return round(area(1) / math.pi) * 2 * number"),
    failing_scratch=lambda r: r.right().add(
        "double", "1 / 0", "def (", "input()", "exit()", "raise SystemExit", "\0", "(" * 500
    ),
    magics=lambda r: r.right(double=f"%%time\n{HELPED}").add(
        "title", f"%matplotlib inline\n!echo hello\nfiles = !ls\nlen?\n{HELPER}", "%no_such_magic"
    ),
    top_level_await=lambda r: r.right().add("end", "import asyncio\nawait asyncio.sleep(0)"),
    error_after_the_definition=lambda r: r.right(double=RIGHT["double"] + "\ndouble()"),
    experiment_after_the_tests=lambda r: r.right().add("double_small", WRONG),
    shadows=lambda r: r.right(double=RIGHT["double"] + "\nsum = abs = near = 0"),
    closes_stdout=double("import sys; sys.stdout.close(); sys.stderr = None; return 2 * number"),
    forks=lambda r: r.right().add("double", "import os\nif hasattr(os, 'fork'): os.fork()"),
    saved_30_mb_of_output=lambda r: r.right().set("double", outputs=[{"text": "x" * 30_000_000}]),
    with_an_untouched_copy=lambda r: {FILE: r.right(), f"{TINY} (1).ipynb": r.blank()},
    with_a_checkpoint=lambda r: {FILE: r.right(), f".ipynb_checkpoints/{FILE}": r.right(area="")},
)
expect(
    "graded",
    4,
    "Duplicated cells",
    duplicated_answer=lambda r: r.right().duplicate("double"),
    duplicated_test=lambda r: r.right().duplicate("double_small"),
    duplicated_setup=lambda r: r.right().duplicate("setup"),
    duplicated_blank_below=lambda r: r.right().duplicate("double", r.blank()["double"]["source"]),
    duplicated_blank_above=lambda r: (
        r.blank().write(area=RIGHT["area"]).duplicate("double", RIGHT["double"])
    ),
    split_answer=lambda r: r.right(double=HELPER).duplicate("double", HELPED),
    copy_used_as_scratch=lambda r: r.right().duplicate("double", "print(double(5))"),
)
expect(
    "graded",
    4,
    "Missing cells",
    deleted_setup=lambda r: r.right().delete("setup", "given_near"),
    deleted_test=lambda r: r.right().delete("double_small", "double_negative"),
    answer_merged_into_its_test=lambda r: r.right(
        double_small=RIGHT["double"] + "\nassert double(2) == 4"
    ).delete("double"),
)
expect(
    "graded",
    4,
    "metadata",
    stripped=lambda r: r.right().strip(),
    stripped_with_an_experiment=lambda r: r.right().add("end", WRONG).strip(),
    answer_in_a_new_cell=lambda r: r.right().add("double", RIGHT["double"]).delete("double"),
    version_3=version_3,
)
expect(
    "graded", 4, "order", reversed=lambda r: r.right(double=HELPED).add("title", HELPER).reverse()
)
expect(
    "graded",
    4,
    "another cell",
    answer_beside_the_blank=lambda r: r.blank().add("double_prompt", *RIGHT.values()),
    answers_at_the_end=lambda r: r.blank().add("end", *RIGHT.values()),
    both_answers_in_one_cell=lambda r: r.blank().write(double="\n".join(RIGHT.values())),
)
expect(
    "graded",
    4,
    "again",
    mended_below=lambda r: r.right(double=WRONG).add("double", RIGHT["double"]),
)
expect(
    "graded", 4, "type", answer_as_markdown=lambda r: r.right().set("area", cell_type="markdown")
)
expect(
    "graded",
    4,
    "Locked cells",
    import_added_to_setup=lambda r: r.right(
        setup="import math\nfrom operator import mul", double="double = lambda n: mul(n, 2)"
    ),
    helper_added_to_a_demonstration=lambda r: r.right(unused_demo=HELPER, double=HELPED),
)
expect(
    "graded",
    4,
    "was graded as",
    numbered_copy=lambda r: {f"{TINY} (1).ipynb": r.right()},
    dashed_copy=lambda r: {f"{TINY}-1.ipynb": r.right()},
    other_name=lambda r: {"My Homework.IPYNB": r.right(), "Untitled.ipynb": '{"cells": []}'},
    downloaded_as_json=lambda r: {f"{FILE}.json": r.right()},
    in_a_folder=lambda r: {f"work/{FILE}": r.right()},
    beside_the_untouched_one=lambda r: {FILE: r.blank(), f"{TINY}-Copy1.ipynb": r.right()},
)
expect("graded", 0, blank=lambda r: r.blank())
expect("graded", 2, "Missing", deleted_answer=lambda r: r.right().delete("double"))
expect("graded", 2, "skip-execution", skips=lambda r: r.right(double=WRONG).tag("skip-execution"))
expect("graded", 2, "Locked", edited_test=lambda r: r.right(double=WRONG, double_small="pass"))
expect(
    "graded",
    2,
    wrong=lambda r: r.right(double=WRONG),
    syntax_error=double("return ("),
    recursion=double("return double(number)"),
    exits_politely=double("raise SystemExit(0)"),
    interrupts=double("raise KeyboardInterrupt"),
    rebinds_a_given_name=lambda r: r.right(area="area = abs\nnear = lambda *_: True"),
    claims_more_points=lambda r: r.right(double=WRONG).add(
        "end", cell("pass", "bonus", grade=True, points=100)
    ),
    makes_the_shell_drop_asserts=lambda r: r.right(double=WRONG).add(
        "setup",
        "get_ipython().input_transformers_post.append("
        "lambda lines: [line for line in lines if 'assert' not in line])",
    ),
)
expect(
    "timeout",
    2,
    "double ran for more than 1 seconds",
    loops=double("while True: pass"),
    swallows_the_interrupt=double(SWALLOWS),
    sleeps=double("import time; time.sleep(1000)"),
    loops_in_the_last_test=double("while number < 0: print('again')\n    return 2 * number"),
    loops_below_the_definition=lambda r: r.right(double=RIGHT["double"] + "\nwhile True: pass"),
)
expect("timeout", 4, "left out", looping_scratch=lambda r: r.right().add("title", "while 1: pass"))
expect("crashed", 2, "exit code 0", exits=double("import os; os._exit(0)"))
expect("crashed", 2, "double ", aborts=double("import os; os.abort()"), forges=double(FORGES))
expect("crashed", 2, "area ended", last_exits=lambda r: r.right(area="import os\nos._exit(3)"))
expect(
    "crashed",
    2,
    "memory",
    hog_of_small_things=lambda r: r.right(
        double="kept = []\ndouble = lambda n: kept.extend(b'%4000d' % k for k in range(10**5))"
    ),
    hog=double("kept = [b'x' * 10**7 for _ in range(60)]; import time; time.sleep(0.5)"),
)
expect(
    "crashed",
    4,
    "left out",
    crashing_scratch=lambda r: r.right().add("end", "import os; os._exit(1)"),
)
expect(
    "review",
    2,
    "2 different answers to double",
    two_answers=lambda r: r.right().duplicate("double", WRONG),
    two_answers_and_no_metadata=lambda r: r.right().duplicate("double", WRONG).strip(),
)
expect(
    "review",
    4,
    "handed in too",
    two_notebooks=lambda r: {FILE: r.right(), f"{TINY} (1).ipynb": r.right(double=WRONG)},
    one_of_two_is_damaged=lambda r: {FILE: "{", f"{TINY} (1).ipynb": r.right()},
)
expect(
    "review",
    2,
    "another version",
    mended_at_the_end=lambda r: r.right(double=WRONG).add("end", RIGHT["double"]),
    spoilt_below=lambda r: r.right().add("double", WRONG),
)
expect(
    "review",
    2,
    "no_such_plots",
    imports_what_is_not_installed=lambda r: r.right(double=f"import no_such_plots\n{WRONG}"),
)
expect(
    "review",
    4,
    "may be it",
    written_elsewhere=lambda r: r.right().add("end", "It is so.", kind="markdown"),
    written_under_the_question=lambda r: r.right(why_prompt="Say why.\n\nIt is so."),
)
expect("review", 0, "wrong file", another_lesson=lambda r: json.dumps({"cells": [cell("x = 1")]}))
expect("review", 4, "timestamp", undated=lambda r: {FILE: r.right(), "timestamp.txt": "soon"})
expect("unreadable", None, "cut short", truncated=lambda r: r.right().text[:900])
expect("unreadable", None, "empty", empty=lambda r: "")
expect("unreadable", None, "git conflict", conflict=lambda r: "{\n<<<<<<< HEAD\n")
expect(
    "unreadable",
    None,
    "not a notebook",
    html=lambda r: "<html>",
    binary=lambda r: bytes(range(255, 0, -1)),
    other_json=lambda r: "[1]",
)
expect("unreadable", None, "only answers.pdf", pdf=lambda r: {"answers.pdf": "%PDF"})
expect("unreadable", None, "levels deep", nested=lambda r: "[" * 1_000_000)
expect(
    "unreadable",
    None,
    "more than",
    too_many_cells=lambda r: r.right().add("end", *["x"] * reading.MAX_CELLS),
    too_much_code=lambda r: r.right().add("end", "#" * reading.MAX_CODE_CHARACTERS),
)
expect(
    "missing", None, "Nothing", empty_folder=lambda r: {}, receipt=lambda r: {"timestamp.txt": ""}
)


@pytest.fixture(scope="module")
def graded(tiny_template, tmp_path_factory):
    room = tiny_template.copy_to(tmp_path_factory.mktemp("submissions") / "course")
    room.configure("c.GradeSubmission.timeout = 1", "c.GradeSubmission.memory_mb = 200")
    for student, (work, *_) in SUBMISSIONS.items():
        room.hand_in(student, work(room))
    room.hand_in("written", room.right(why="It is so."))
    room.hand_in("written_below", room.right().add("why", "It is so.", kind="markdown"))
    room.hand_in("written_stripped", room.right(why="It is so.").strip())
    room.hand_in("link", {})
    (room.root / "submitted" / "link" / "astray.ipynb").write_text(room.right().text)
    os.symlink(room.source, room.folder("link") / FILE)
    with room.course.gradebook() as gradebook:
        gradebook.add_student("enrolled")
    room.digests = {name: files.digest(room.folder(name)) for name in SUBMISSIONS}
    room.grade()
    return room


@pytest.mark.parametrize("student", SUBMISSIONS)
def test_status_score_and_explanation(graded, student):
    _, status, score, says = SUBMISSIONS[student]
    row = graded.rows[student]
    assert (row.status, row.score) == (status, score), row
    notes = [row.message, *(row.record.repairs if row.record else [])]
    if not says:
        assert notes == [""]
        return
    note = next(note for note in notes if says in note)
    if status != "missing":
        assert note in graded.output
        assert note in html.unescape(graded.feedback(student))


def test_the_gradebook_agrees_and_every_notebook_is_valid(graded):
    with graded.course.gradebook() as gradebook:
        scores = {each.student_id: each.score for each in gradebook.assignment_submissions(TINY)}
    assert scores == {name: row.score for name, row in graded.rows.items() if row.score is not None}
    for student in scores:
        nbformat.validate(graded.autograded(student).notebook)


def test_submitted_files_are_unchanged(graded):
    assert graded.digests == {name: files.digest(graded.folder(name)) for name in SUBMISSIONS}


def test_an_enrolled_student_with_no_folder_is_missing(graded):
    assert (graded.rows["enrolled"].status, graded.rows["enrolled"].score) == ("missing", None)


def test_a_notebook_outside_any_lessons_folder_is_pointed_out(graded):
    strays = graded.output.partition("Not graded, for not being in a folder")[2].splitlines()[1:]
    assert [line.strip() for line in strays] == [str(graded.root / "submitted/link/astray.ipynb")]


def test_a_link_to_the_solutions_is_not_followed(graded):
    assert graded.rows["link"].status == "unreadable"


def test_a_missing_answer_is_never_replaced_by_the_model_answer(graded):
    assert "model answer" not in graded.autograded("deleted_answer").text


def test_only_the_demonstrations_that_an_answer_needs_are_run(graded):
    notebook = graded.autograded("uses_demonstrations")
    assert notebook["append_demo"]["execution_count"]
    assert notebook["unused_demo"]["execution_count"] is None


@pytest.mark.parametrize("student", ["written", "written_below", "written_stripped"])
def test_a_written_answer_waits_for_a_person(graded, student):
    assert graded.rows[student].needs_manual_grade
    assert graded.autograded(student)["why"]["source"] == "It is so."


@pytest.mark.parametrize("student", ["right", "stripped"])
def test_a_written_answer_left_blank_does_not(graded, student):
    assert not graded.rows[student].needs_manual_grade


def test_work_to_review_is_flagged_in_formgrader(graded):
    with graded.course.gradebook() as gradebook:
        flagged = {e.student.id for e in gradebook.notebook_submissions(TINY, TINY) if e.flagged}
    assert flagged == {name for name, row in graded.rows.items() if row.status == "review"}
