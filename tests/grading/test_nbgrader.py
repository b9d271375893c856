"""Plain nbgrader commands in a hostwait course, and the feedback that either way gives."""

import csv
import os

import psutil
import pytest
from nbconvert import HTMLExporter
from nbgrader.apps import NbGraderAPI

from grading.courses import FLAGS, SECRET, TINY

SCRIPT = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"
SVG = "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9' onload='top.document.title=1'/>"
HOSTILE = f"""
from IPython.display import HTML, SVG, Javascript, Markdown
display(HTML({SCRIPT!r}), Markdown({SCRIPT!r}), Javascript("document.title = 'ran'"), SVG({SVG!r}))
display({{"image/png": '"><script>1</script>', "text/plain": {SCRIPT!r}}}, raw=True)
print({SCRIPT!r})
raise ValueError({SCRIPT!r})"""
TELLS_ALL = (
    "def double(number):\n    print(number)\n    assert number < 9, number\n    return 2 * number"
)


@pytest.fixture(scope="module")
def both(tiny_template, tmp_path_factory):
    """One class, graded twice: by plain nbgrader and by hostwait."""
    folder = tmp_path_factory.mktemp("both")
    plain = tiny_template.copy_to(folder / "plain")
    warns = "import warnings\ndouble = lambda n: warnings.warn('careful') or 2 * n"
    for student, work in {
        "duplicated": plain.right().duplicate("double").text.encode("utf-8-sig"),
        "stripped": plain.right(double=warns).strip(),
        "skips": plain.right(double="double = abs").tag("skip-execution"),
        "exits": plain.right(double="import os; os._exit(0)"),
        "reads": plain.right().add("end", f"print(open({str(plain.source)!r}).read())"),
        "tells-all": plain.right(double=TELLS_ALL),
        "hostile": plain.right(why=SCRIPT).add("end", HOSTILE).add("end", SCRIPT, kind="markdown"),
    }.items():
        plain.hand_in(student, work)
    ours = plain.copy_to(folder / "ours")
    ours.grade()
    plain.nbgrader("generate_assignment", TINY, "--force")
    plain.log = plain.nbgrader("autograde", TINY)
    plain.nbgrader("generate_feedback", TINY)
    plain.rows = plain.current_rows()
    return plain, ours


def test_plain_autograde_repairs_and_scores_as_hostwait_does(both):
    plain, ours = both
    assert plain.rows == ours.rows
    expected = {"duplicated": 4, "stripped": 4, "skips": 2, "exits": 2, "tells-all": 3}
    assert {student: plain.gradebook_score(student) for student in expected} == expected
    assert "duplicated: Duplicated cells were resolved: double." in plain.log


@pytest.mark.skipif(bool(FLAGS), reason="no sandbox on this machine")
def test_plain_autograde_uses_the_sandbox(both):
    assert "PermissionError" in both[0].autograded("reads").text


@pytest.mark.parametrize("way", [0, 1], ids=["nbgrader", "hostwait"])
def test_feedback_names_the_learners_line_and_no_hidden_test_or_input(both, way):
    page = both[way].feedback("tells-all").partition("<body>")[2]
    assert "line 3   assert number &lt; 9, number" in page
    assert not any(hidden in page for hidden in (SECRET, "731", "1462", "model answer"))


def test_a_learners_markup_is_inert_in_the_notebook_that_formgrader_shows(both):
    path = both[1].folder("hostile", "autograded") / f"{TINY}.ipynb"
    page, _ = HTMLExporter(template_name="basic").from_filename(str(path))
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<img src=x", "<svg"))


@pytest.mark.browser
def test_feedback_opens_offline_and_runs_no_script(both, page):
    page.goto((both[1].folder("hostile", "feedback") / f"{TINY}.html").as_uri())
    assert page.title() == f"Feedback on {TINY}"
    assert page.locator("script").count() == 0
    assert page.locator(".written").inner_text().strip() == SCRIPT
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)") == [9]


def test_formgraders_buttons_get_the_repairs_and_leave_no_process(tiny):
    tiny.hand_in("a", tiny.right().duplicate("double").delete("setup"))
    course, before = tiny.course, psutil.Process().children()
    buttons = NbGraderAPI(course.directory, config=course.config)
    assert buttons.autograde(TINY, "a")["success"]
    assert buttons.generate_feedback(TINY, "a")["success"]
    assert "4 / 6" in tiny.feedback("a")
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.trial
def test_work_graded_by_unconfigured_nbgrader_counts_until_it_changes(tiny):
    tiny.configure("del c['Autograde']")
    tiny.hand_in("a", tiny.right(double=TELLS_ALL))
    tiny.nbgrader("autograde", TINY)
    row = tiny.current_rows()["a"]
    assert (row.status, row.score, row.record) == ("graded", 3, None)
    os.utime(tiny.folder("a") / f"{TINY}.ipynb", (2**32, 2**32))
    assert tiny.current_rows()["a"].score is None


def test_nbgrader_export_gives_only_final_scores(tiny):
    tiny.enrol_from_canvas("marked", "stale", "cut", "held", "absent")
    tiny.hand_in("marked", tiny.right(why="So."))
    tiny.hand_in("stale", tiny.right(area="area = abs"))
    tiny.hand_in("cut", "{")
    tiny.hand_in("held", tiny.right().duplicate("double", "double = abs"))
    tiny.grade()
    tiny.mark("marked", "why", manual_score=1.5)
    tiny.hand_in("stale", tiny.right())
    assert "No score for stale" in tiny.nbgrader("export")
    with (tiny.root / "grades.csv").open() as file:
        scores = {line["student_id"]: line["score"] for line in csv.DictReader(file)}
    assert scores == {"marked": "5.5", "stale": "", "cut": "", "held": "", "absent": ""}
