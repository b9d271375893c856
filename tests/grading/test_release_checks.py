"""`hostwait release` and Formgrader's Generate refuse a lesson that would be unfair or leak."""

import base64
import shutil

import pytest
from click.testing import CliRunner

from grading.courses import RIGHT, TINY, Classroom, cell, check, tiny_lesson
from hostwait import lessons
from hostwait.classroom import init_course
from hostwait.cli import main

pytestmark = pytest.mark.usefixtures("one_runner")

PICTURE = {"image/png": base64.b64encode(b"the model answer's figure").decode()}
MISSPELT = "assert double(2) == 4\n### Begin Hidden Test\nassert double(9) == 18\n### End"
MODEL = "def double(number):\n    return 2 * number  # model answer"


def released(room):
    folder = room.root / "release" / room.lesson
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def added(*cells):
    return lambda room: room.edit_source(lambda work: work.add("area_value", *cells))


def beside(name, text):
    return lambda room: (room.source.parent / name).write_text(text or room.source.read_text())


FAULTS = {
    "model-fails": (added(check("new", "", "assert area(1) == 3")), "earns 0 of 1 in new"),
    "model-partly": (added(cell("area(1) and 0.5", "new", grade=True, points=1)), "0.5 of 1"),
    "no-data": (added(check("new", "", "area(len(open('x.csv').read()))")), "model answer"),
    "blank-passes": (added(check("new", "assert callable(area)", "pass")), "blank notebook earns"),
    "no-points": (added(check("new", "", "assert area(1)", points=0)), "new is worth 0 points"),
    "no-test": (added(cell("x = 1", "new", solution=True)), "No test follows"),
    "misspelt": (added(cell(MISSPELT, "new", grade=True, points=1)), "'### Begin Hidden Test'"),
    "copied-answer": (
        added(cell(f"```python\n{MODEL}\n```", "new", "markdown")),
        "answer to double",
    ),
    "answer-in-a-file": (beside("helpers.py", MODEL), "The file helpers.py"),
    "backup": (beside(f"{TINY}.ipynb.bak", None), f"The file {TINY}.ipynb.bak"),
    "second-notebook": (beside("part2.ipynb", None), "part2.ipynb, which hostwait would not"),
    "damaged": (lambda room: room.source.write_text("{"), "Fix that notebook"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_lesson_is_refused_and_its_earlier_release_stays(tiny, fault):
    spoil, says = FAULTS[fault]
    before = released(tiny)
    spoil(tiny)
    assert says in tiny.hostwait("release", fails=True)
    assert released(tiny) == before


def test_formgraders_generate_checks_too(tiny):
    assert tiny.press("generate_assignment")["success"]
    before = released(tiny)
    FAULTS["model-fails"][0](tiny)
    pressed = tiny.press("generate_assignment")
    assert not pressed["success"] and "earns 0 of 1 in new" in pressed["log"]
    assert released(tiny) == before


def test_a_tag_says_that_a_free_or_worthless_test_is_meant(tiny):
    cells = check("free", "assert math.pi", "pass"), check("nil", "area(1)", "pass", points=0)
    for each in cells:
        each["metadata"]["tags"] = ["intended"]
    added(*cells)(tiny)
    assert "Released" in tiny.hostwait("release")


def test_pictures_in_a_model_answer_are_not_released_but_those_in_a_prompt_are(tiny):
    tiny.edit_source(
        lambda work: (
            work.set("why", source="![](attachment:a.png)", attachments={"a.png": PICTURE})
            .set("title", source="![](attachment:b%20c.png)", attachments={"b c.png": PICTURE})
            .set("end", attachments={"deleted.png": PICTURE})
        )
    )
    tiny.hostwait("release")
    assert [each["id"] for each in tiny.blank().cells if each.get("attachments")] == ["title"]
    tiny.hand_in("a", tiny.right(why="So."))
    tiny.grade()
    assert "attachments" not in tiny.autograded("a")["why"]


def test_a_misnamed_notebook_is_named_and_holds_back_no_other_lesson(tiny):
    (tiny.root / "source" / "hw2").mkdir()
    shutil.copy(tiny.source, tiny.root / "source" / "hw2" / "problem.ipynb")
    output = tiny.hostwait("release", fails=True)
    assert f"Released {TINY}" in output and "Rename it to hw2.ipynb" in output
    assert not (tiny.root / "release" / "hw2").exists()
    for command in ("release", "grade", "export"):
        assert "Rename it to hw2.ipynb" in tiny.hostwait(command, "hw2", fails=True)


def test_a_plus_in_a_lessons_name_is_explained(tiny):
    (tiny.root / "source" / "c++").mkdir()
    shutil.copy(tiny.source, tiny.root / "source" / "c++" / "c++.ipynb")
    assert "no + in a lesson's name" in tiny.hostwait("release", "c++", fails=True)


@pytest.mark.parametrize("name", ["ML [2027] C++ (new) 100%"])
def test_a_course_works_in_a_folder_whose_name_looks_like_a_pattern(tmp_path, name):
    room = Classroom(tmp_path / name).make(tiny_lesson())
    room.hostwait("release")
    room.hand_in("a", room.right())
    assert room.grade()["a"].score == 4


def test_a_release_without_hints_is_graded_with_no_repair(tiny):
    hint = "<details><summary>{}</summary>\n\n{}\n\n</details>\n\n".format
    prompt = "Write it.\n\n" + hint("Hint", "Add.") + hint("Another hint", "Twice.")
    tiny.edit_source(lambda work: work.write(double_prompt=prompt, end=hint("Why", "So.")))
    tiny.hostwait("release", "--no-hints")
    assert tiny.blank()["double_prompt"]["source"] == ["Write it."]
    assert "So." in tiny.blank().text
    tiny.hand_in("a", tiny.right(double=RIGHT["double"].replace("2 *", "3 *")))
    row = tiny.grade()["a"]
    assert (row.status, row.score, row.record.repairs) == ("graded", 2, [])


def test_init_finishes_the_folder_that_an_interrupt_left(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(lessons, "SOURCE", tiny.root / "source")
    with monkeypatch.context() as patch:
        patch.setattr(init_course, "generate", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert CliRunner().invoke(main, ["init", str(tmp_path / "new")]).exit_code
    room = Classroom(tmp_path / "new")
    room.edit_source(lambda work: work.write(title="# Edited since"))
    assert CliRunner().invoke(main, ["init", str(room.root)]).exit_code == 0
    assert "Edited since" in room.blank().text
    assert "other work" in CliRunner().invoke(main, ["init", str(room.root)]).output
