"""An exam through the real commands: made, handed out, collected, graded and reported."""

import errno
import json
import re
import shutil
import subprocess
import time
import zipfile
from pathlib import Path

import psutil
import pytest
from nbgrader.apps import NbGraderAPI

from grading.courses import COMMAND, TINY, Classroom, Work, tiny_lesson
from grading.test_mishaps import wait_for_the_end_of
from hostwait.classroom.exams import make_exam
from hostwait.exams import kinds
from hostwait.notebooks.lesson import Lesson

EXAM = "midterm"
OPTIONS = ("--lessons", "4-5,8", "--questions", "4")
STUDENTS = ("ann", "bo", "cy", "di", "ed")


class Hall(Classroom):
    def path(self, part, student):
        return self.root / "exams" / EXAM / part / student / f"{EXAM}.ipynb"

    def paper(self, student, part="papers"):
        return Work(json.loads(self.path(part, student).read_bytes()))

    def answers_of(self, student):
        key = Lesson.read(self.path("keys", student))
        return {cell.id: "".join(cell.node["source"]) for cell in key.cells if cell.is_editable}

    def files(self):
        return {path: path.read_bytes() for path in self.root.glob(f"exams/{EXAM}/*/*/*")}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    hall = Hall(tmp_path_factory.mktemp("exam") / "course").make(tiny_lesson())
    hall.enrol_from_canvas(*STUDENTS)
    hall.hostwait("exam", EXAM, *OPTIONS, "--standalone")
    hall.lesson = EXAM
    return hall


@pytest.fixture
def hall(made, tmp_path):
    copy = Hall(shutil.copytree(made.root, tmp_path / "course"), EXAM)
    copy.canvas_ids = made.canvas_ids
    return copy


@pytest.fixture(scope="module")
def sat(made, tmp_path_factory):
    hall = Hall(shutil.copytree(made.root, tmp_path_factory.mktemp("sat") / "course"), EXAM)
    hall.canvas_ids = made.canvas_ids
    hall.collect("ann", hall.paper("ann").write(**hall.answers_of("ann")))
    hall.collect("bo", hall.paper("bo", "standalone").write(**hall.answers_of("bo")))
    hall.collect("cy", hall.paper("ann").write(**hall.answers_of("ann")).strip())
    hall.collect("di", hall.paper("di").write(**hall.answers_of("ann")))
    hall.collect("ed", hall.paper("ed"))
    # A paper is graded by its stored key, even after an upgrade.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kinds, "KINDS", {})
        (hall.root / "exams" / EXAM / "secret").unlink()
        hall.grade()
    return hall


def test_papers_differ_but_have_the_same_cells_and_points(made):
    keys = [Lesson.read(made.path("keys", student)) for student in STUDENTS]
    assert len({tuple((cell.id, cell.points) for cell in key.cells) for key in keys}) == 1
    assert len({made.answers_of(student)["repair_training"] for student in STUDENTS}) == 5


def test_a_paper_holds_no_answer_and_git_sees_nothing_of_the_exam(hall):
    secret = (hall.root / "exams" / EXAM / "secret").read_text().strip()
    for path in (hall.path("papers", "ann"), hall.path("papers", "ann").with_suffix(".html")):
        text = path.read_text()
        assert not any(word in text for word in ("SOLUTION", "HIDDEN", "is_right", "One repair"))
        assert secret not in text
    subprocess.run(["git", "init", "-q"], cwd=hall.root, check=True)
    seen = subprocess.run(["git", "status", "-s"], cwd=hall.root, capture_output=True, text=True)
    assert "source" in seen.stdout and "exams" not in seen.stdout


def test_the_key_earns_everything_also_on_a_standalone_paper_and_a_blank_nothing(sat):
    found = {who: (row.status, row.score, row.record.repairs) for who, row in sat.rows.items()}
    assert [found[who] for who in ("ann", "bo", "ed")] == [
        ("graded", 14, []),
        ("graded", 14, []),
        ("graded", 0, []),
    ]
    assert "14 / 14" in sat.feedback("ann") and "Warning" not in sat.output


def test_another_students_paper_is_named_and_their_answers_earn_little(sat):
    assert sat.rows["cy"].status == "review" and "is the paper of ann" in sat.rows["cy"].message
    assert sat.rows["di"].score <= 4


def test_formgrader_lists_and_marks_an_exam_and_the_lms_gets_it(sat):
    course = sat.course
    listed = NbGraderAPI(course.directory, config=course.config).get_assignments()
    assert {each["name"]: each["num_submissions"] for each in listed}[EXAM] == 5
    sat.mark("ed", "repair_training_halfway", manual_score=3)
    assert sat.press("generate_feedback", "ed")["success"] and "3 / 14" in sat.feedback("ed")
    sat.hostwait("export", EXAM, "--to", "canvas")
    lines = {line.split(",")[3]: line.split(",")[-1] for line in sat.stdout.splitlines()}
    assert [lines.get(who) for who in ("ann", "cy", "ed")] == ["14.00", None, "3.00"]


def test_a_wrong_short_answer_gets_the_question_and_the_reason_once_the_score_is_final(sat):
    solution = sat.course.root / "exams" / EXAM / "keys" / "ed" / f"{EXAM}.html"
    page = sat.feedback("ed")
    assert page.count("The right answer:") == solution.read_text().count("Answer</span> <code>") > 0
    assert "Write your answer in this form" in page
    assert "The right answer:" not in sat.feedback("cy")


def test_an_answer_with_words_counts_and_one_in_no_known_form_is_held(hall):
    for student, written in (("ann", '"lines {}."'), ("bo", '"{}, I think"')):
        answers = hall.answers_of(student)
        lines = " and ".join(re.findall(r"\d+", answers["waiting_lines"]))
        answers["waiting_lines"] = f"waiting_lines = {written.format(lines)}"
        hall.hand_in(student, hall.paper(student).write(**answers))
    rows = hall.grade()
    assert (rows["ann"].final_score, rows["bo"].final_score) == (14, None)
    assert "waiting_lines is not in the form" in rows["bo"].message


def test_one_students_edited_key_changes_nobody_elses_score(hall):
    for student in ("ann", "bo"):
        hall.hand_in(student, hall.paper(student).write(**hall.answers_of(student)))
    key = hall.paper("ann", "keys")
    key["repair_training_budget"]["metadata"]["nbgrader"]["points"] = 0
    hall.path("keys", "ann").write_text(key.text)
    rows = hall.grade()
    assert rows["ann"].score == rows["ann"].max_score < 14
    assert rows["bo"].score == rows["bo"].max_score == 14
    hall.hostwait("roster", _with_column(hall, f"{EXAM} (2)", 100))
    assert hall.uploaded() == {"ann": 100, "bo": 100}
    hall.path("keys", "ann").write_text("{")
    rows = hall.grade()
    assert "The key is damaged" in rows["ann"].message and hall.uploaded() == {"bo": 100}


def _with_column(hall, heading, points):
    header, maxima, *students = (hall.root / "canvas.csv").read_text().splitlines()
    lines = [f"{header},{heading}", f"{maxima},{points}", *(f"{line}," for line in students)]
    (hall.root / "canvas.csv").write_text("\n".join(lines))
    return "canvas.csv"


def test_formgraders_generate_says_that_an_exam_needs_none(hall):
    result = hall.press("generate_assignment")
    assert result["success"] and "nothing to generate" in result["log"]
    assert not (hall.root / "release" / EXAM).exists()


def test_a_lost_exams_folder_is_named(hall):
    hall.hand_in("ann", hall.paper("ann"))
    shutil.rmtree(hall.root / "exams")
    said = hall.hostwait("grade", fails=True)
    assert "it held the keys" in said and "nothing to grade" not in said


def test_a_full_disk_leaves_the_printed_papers_whole(hall, monkeypatch):
    before, write = (hall.root / "exams" / EXAM / "papers.html").read_bytes(), Path.write_text

    def cut_short(path, text, **options):
        if "papers.html" not in path.name:
            return write(path, text, **options)
        write(path, text[:99], **options)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", cut_short)
    assert "No space left" in hall.hostwait("exam", EXAM, fails=True)
    assert (hall.root / "exams" / EXAM / "papers.html").read_bytes() == before


@pytest.mark.trial
def test_a_killed_exam_takes_its_workers_with_it(hall):
    hall.enrol_from_canvas(*(f"s{number}" for number in range(200)))
    with subprocess.Popen([*COMMAND, "exam", EXAM], cwd=hall.root) as maker:
        while maker.poll() is None and not list(hall.root.glob(f"exams/{EXAM}/papers/s*")):
            time.sleep(0.1)
        workers = psutil.Process(maker.pid).children(recursive=True)
        maker.kill()
    assert workers
    wait_for_the_end_of(workers)


def test_the_report_is_by_kind_of_question(sat):
    sat.hostwait("report", EXAM, "--output", "report.html")
    page = (sat.root / "report.html").read_text()
    assert "waiting_lines" in page and "waiting_lines_2" not in page
    assert "waiting_lines_2" in sat.answers_of("ann")


def test_running_it_again_changes_no_paper_and_adds_the_new_students(hall):
    before = hall.files()
    hall.path("keys", "bo").unlink()
    hall.enrol_from_canvas(*STUDENTS, "flo")
    assert "2 papers made, 4 unchanged" in hall.hostwait("exam", EXAM)
    after = hall.files()
    assert {path: after[path] for path in before} == before
    assert hall.path("papers", "flo").exists()


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["01_tiny"], "is taken"),
        (["Midterm"], "is taken"),
        ([EXAM, "--questions", "9"], "is taken by an exam of 4 questions"),
        (["8"], "cannot name an exam"),
        (["../up"], "cannot name an exam"),
        (["quiz", "--lessons", "12-3"], "as in 1-12"),
        (["quiz", "--lessons", "1-3", "--take-home"], "Repairs need"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(hall, arguments, says):
    assert says in hall.hostwait("exam", *arguments, fails=True)
    assert hall.course.exams() == [EXAM]


def test_an_empty_roster_is_explained(hall):
    with hall.course.gradebook() as gradebook:
        for student in STUDENTS:
            gradebook.remove_student(student)
    assert "hostwait roster FILE" in hall.hostwait("exam", "final", fails=True)


@pytest.mark.parametrize("loss", ["lost", "not the secret", "another version"])
def test_papers_are_not_added_with_another_secret_or_generator(hall, loss, monkeypatch):
    secret = hall.root / "exams" / EXAM / "secret"
    if loss == "another version":
        monkeypatch.setattr(make_exam.cells, "HALFWAY_POINTS", 4)
    else:
        secret.write_text("" if loss == "lost" else "0" * 64)
    assert "5 unchanged" in hall.hostwait("exam", EXAM)
    hall.enrol_from_canvas(*STUDENTS, "flo")
    assert loss in hall.hostwait("exam", EXAM, fails=True)
    assert not hall.path("papers", "flo").exists()


def test_work_with_no_key_waits_and_says_whose_paper_it_is(hall):
    hall.hand_in("stranger", hall.paper("bo"))
    row = hall.grade()["stranger"]
    assert row.status == "ungraded" and "paper of bo" in row.message


def test_canvas_hands_out_papers_in_reply_to_a_first_upload(hall):
    assert "upload any notebook" in hall.hostwait("exam", EXAM, "--to", "canvas", fails=True)
    lesson = (hall.root / "release" / TINY / f"{TINY}.ipynb").read_text()
    with zipfile.ZipFile(hall.root / "download.zip", "w") as archive:
        archive.writestr(f"bo_102_9_{TINY}.ipynb", lesson)
    hall.hostwait("collect", EXAM, "download.zip")
    assert "ann, cy, di" in hall.hostwait("exam", EXAM, "--to", "canvas")
    with zipfile.ZipFile(hall.root / "exams" / EXAM / "canvas.zip") as archive:
        [name] = archive.namelist()
        assert "_102_" in name and archive.read(name) == hall.path("papers", "bo").read_bytes()


def test_moodle_hands_out_papers_by_its_worksheet(hall):
    (hall.root / f"{EXAM}.csv").write_text(
        'Identifier,"Full name",Username,Status,Grade,"Maximum Grade","Grade can be changed",'
        '"Last modified (submission)","Last modified (grade)"\n'
        '"Participant 71",ann,ann,"No submission",,100.00,Yes,-,-\n'
    )
    hall.hostwait("roster", f"{EXAM}.csv")
    hall.hostwait("exam", EXAM, "--to", "moodle")
    with zipfile.ZipFile(hall.root / "exams" / EXAM / "moodle.zip") as archive:
        assert archive.namelist() == [f"ann_71_assignsubmission_file_{EXAM}.ipynb"]


def test_an_exam_is_neither_released_nor_sent_to_gradescope(hall):
    assert "It is an exam" in hall.hostwait("release", EXAM, fails=True)
    assert "exam" in hall.hostwait("gradescope", EXAM, fails=True)
    assert not (hall.root / "release" / EXAM).exists()


@pytest.mark.browser
def test_the_printed_papers_fit_the_page_and_start_on_their_own_sheets(made, page):
    page.goto((made.root / "exams" / EXAM / "papers.html").as_uri())
    page.emulate_media(media="print")
    assert page.locator("article").count() == 5 and page.locator(".answer").count() == 20
    heights = page.locator("section").evaluate_all("all => all.map(each => each.offsetHeight)")
    assert max(heights) < 247 / 25.4 * 96  # The height of a US Letter sheet inside the margins.
    assert page.locator("pre").evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")


@pytest.mark.browser
@pytest.mark.parametrize("size", ["A4", "Letter"])
def test_printed_on_both_sides_no_two_students_share_a_sheet(made, page, size):
    page.goto((made.root / "exams" / EXAM / "papers.html").as_uri())
    for count in reversed(range(1, len(STUDENTS) + 1)):
        assert page.locator("article").count() == count
        pages = len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=size)))
        assert pages >= 2 * count and pages % 2 == 0
        page.locator("article").last.evaluate("paper => paper.remove()")
