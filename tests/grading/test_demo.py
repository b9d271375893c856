"""`hostwait demo`, and Formgrader and plain nbgrader in the course that it makes."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from click.testing import CliRunner

from grading.courses import FLAGS, Classroom
from hostwait import lessons
from hostwait.cli import main

LESSON = "08_total_loss"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    room = Classroom(tmp_path_factory.mktemp("demo") / "course", LESSON)
    result = CliRunner().invoke(main, ["demo", str(room.root)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    room.output, room.rows = result.output, room.current_rows()
    room.configure(f"c.GradeSubmission.sandbox = {not FLAGS}")
    return room


def test_the_demo_prints_a_table_of_different_scores(demo):
    assert {student: (row.status, row.score) for student, row in demo.rows.items()} == {
        "all-right": ("graded", 11),
        "damaged-notebook": ("graded", 11),
        "detaches-everything": ("graded", 8),
        "example": ("graded", 7),
        "half-done": ("graded", 5),
        "item-in-loop": ("graded", 8),
        "nothing-handed-in": ("missing", None),
        "runs-out-of-memory": ("crashed", 9),
        "upload-cut-short": ("unreadable", None),
        "uploads-a-zero": ("graded", 9.5),
    }
    table = [line.split() for line in demo.output.splitlines()]
    assert ["half-done", "graded", "5", "/", "11"] in table
    assert "Warning" not in demo.output


def test_the_demo_refuses_a_folder_with_other_work(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    result = CliRunner().invoke(main, ["demo", str(tmp_path)])
    assert result.exit_code == 1 and "other work" in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_the_committed_example_is_the_demos(demo):
    """If this fails, run `hostwait demo DIR` and copy DIR/autograded/example to autograded/."""
    committed = lessons.DATA / "autograded" / "example" / LESSON
    record = json.loads((committed / "hostwait.json").read_bytes())
    assert [test["earned"] for test in record["tests"]] == [
        test.earned for test in demo.rows["example"].record.tests
    ]
    cells = json.loads((committed / f"{LESSON}.ipynb").read_bytes())["cells"]
    assert [cell["source"] for cell in cells] == [
        cell["source"] for cell in demo.autograded("example").cells
    ]


@pytest.mark.trial
def test_plain_nbgrader_commands_work_in_the_course(demo):
    demo.nbgrader("generate_assignment", LESSON, "--force")
    demo.nbgrader("autograde", LESSON, "--force", "--student", "item-in-loop")
    demo.nbgrader("generate_feedback", LESSON, "--force", "--student", "item-in-loop")
    assert demo.current_rows()["item-in-loop"] == demo.rows["item-in-loop"]
    assert "total_loss made the host wait 3 times" in demo.feedback("item-in-loop")


@pytest.fixture
def formgrader(demo, tmp_path):
    """The address of Formgrader on the demo class, and its token."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = [f"--port={port}", "--port-retries=0", "--ip=127.0.0.1", "--allow-root"]
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "RUNTIME")}
    command = [sys.executable, "-m", "jupyter_server", *options]
    environment = {**os.environ, **folders, "JUPYTER_TOKEN": token}
    with subprocess.Popen(command, cwd=demo.root, env=environment) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}", token
        finally:
            server.kill()


@pytest.mark.browser
@pytest.mark.trial
def test_a_mark_given_in_formgrader_survives_a_regrade(demo, formgrader, page):
    address, token = formgrader
    # Formgrader requests MathJax from a CDN, but marking works without it.
    page.route("**/mathjax/**", lambda route: route.abort())
    with demo.course.gradebook() as gradebook:
        submission = gradebook.find_submission_notebook(LESSON, LESSON, "uploads-a-zero").id
    page.goto(f"{address}/login?next=/formgrader/submissions/{submission}/")
    page.fill("#password_input", token)
    page.click("#login_submit")
    page.wait_for_function("document.querySelector('input#total_loss_waits')?.placeholder === '0'")
    page.wait_for_function("document.querySelector('#total_loss-comment').placeholder")
    assert page.get_by_text("total_loss made the host wait once").is_visible()
    for field, text in (("input#total_loss_waits", "0.5"), ("#total_loss-comment", "Nearly.")):
        with page.expect_response(lambda response: response.request.method == "PUT"):
            page.fill(field, text)
            page.locator(field).blur()
    assert demo.grade("--force")["uploads-a-zero"].score == 10
    assert "Nearly." in demo.feedback("uploads-a-zero")
