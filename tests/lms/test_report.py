"""Tests the report on a class's results."""

import pytest

from hostwait.classroom.grading import results
from hostwait.classroom.grading.results import Status
from hostwait.lms.export import report
from lms.marks import hand_in, mark, mark_by_hand
from lms.tiny import LESSON, OTHER

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture
def marked(course):
    course.roster(f"id,name\na,{MARKUP} Ash\nb,\nc,\nd,\ne,\nf,\ng,\nh,")
    mark(course, "a", 0, mistake=f"wrote {MARKUP}")
    mark(course, "h", 0, status=Status.REVIEW, message=MARKUP)
    mark(course, "b", 1, mistake="called .item() in a loop")
    mark(course, "c", 2, mistake="called .item() in a loop")
    mark(course, "d", 2, mistake=None)
    mark(course, "e", 3)
    hand_in(course, "f")
    return course


def test_the_figures_count_students_and_leave_out_work_that_is_ungraded_or_under_review(marked):
    summary = report.summarise(marked.course, LESSON, results.rows(marked.course, LESSON))
    assert summary.histogram == [("0", 1), ("1", 1), ("2", 2), ("3", 1)]
    assert {exercise.name: exercise.outcomes for exercise in summary.exercises} == {
        "double": {"passed": 3, "partly": 1, "failed": 1},
        "negate": {"passed": 1, "failed": 3, "blank": 1},
    }
    assert [(each.name, each.pass_rate) for each in summary.hardest] == [("negate", 0.2)]
    assert [(each.phrase, each.students) for each in summary.mistakes] == [
        ("called .item() in a loop", {"b", "c"}),
        (f"wrote {MARKUP}", {"a"}),
    ]
    assert summary.missing == ["g"]
    assert [row.student for row in summary.needs_attention] == ["f", "h"]


def test_manual_marks_count_in_every_figure(marked):
    for student in "bcd":
        mark_by_hand(marked, student, LESSON, "negate_value", 1)
    mark_by_hand(marked, "e", LESSON, "double_small", 0.5)
    summary = report.summarise(marked.course, LESSON, results.rows(marked.course, LESSON))
    assert summary.scores == [0, 2, 3, 3, 2.5]
    assert {exercise.name: exercise.outcomes for exercise in summary.exercises} == {
        "double": {"passed": 2, "partly": 2, "failed": 1},
        "negate": {"passed": 4, "failed": 1},
    }
    assert [(each.name, each.pass_rate) for each in summary.hardest] == [("double", 0.4)]
    assert {each.phrase: each.students for each in summary.mistakes} == {
        "called .item() in a loop": {"b"},
        f"wrote {MARKUP}": {"a"},
    }


def test_one_slip_that_fails_several_tests_is_one_mistake(course):
    tests = [
        results.Verdict("double", f"test_{count}", 1, 0, reason, f"mistake {count}")
        for count, reason in enumerate(["dtype", "waits", "waits", "requirement"])
    ]
    record = results.GradingRecord(Status.GRADED, tests=tests)
    scores = {test.grade_id: 0 for test in tests}
    row = results.GradeRow("a", LESSON, Status.GRADED, 0, 4, record=record, scores=scores)
    mistakes = report.summarise(course.course, LESSON, [row]).mistakes
    assert [each.phrase for each in mistakes] == ["mistake 0", "mistake 1"]


def test_many_points_share_a_bar_and_no_score_is_lost():
    summary = report.LessonSummary(LESSON, 99.5, 5, 5, [0, 4.9, 5, 99, 101], 0, 0, [], [], [], [])
    assert len(summary.histogram) == 21
    assert [bar for bar in summary.histogram if bar[1]] == [
        ("0", 2),
        ("5", 1),
        ("95", 1),
        ("99.5", 1),
    ]


@pytest.mark.browser
def test_the_page_opens_offline_and_students_text_stays_text(marked, page):
    mark(marked, "e", 3, OTHER)
    assert "2 called .item() in a loop" in marked.run("report").output
    page.goto((marked.root / "report.html").as_uri())
    assert page.locator("h2").all_inner_texts() == [LESSON, OTHER]
    assert "2 of 5 called .item() in a loop." in page.locator(".lead").first.inner_text()
    assert "Ash" not in page.inner_text("body")
    for summary in page.locator("summary").all():
        summary.click()
    for text in (f"{MARKUP} Ash (a)", f"You wrote {MARKUP}.", f"review\t{MARKUP}"):
        assert text in page.inner_text("body")
    assert page.locator("img, script, link").count() == 0


def test_only_an_earlier_report_is_overwritten(marked):
    marked.run("report")
    marked.run("report", LESSON)
    assert (
        "not an earlier report"
        in marked.run("report", "--output", "gradebook.db", fails=True).output
    )
    assert len(marked.students()) == 8
    assert "No such file" in marked.run("report", "--output", "no/where.html", fails=True).output


def test_nothing_to_report(course):
    assert "nothing was handed in" in course.run("report", fails=True).output
    mark(course, "a", 3)
    (course.root / "source" / LESSON / "data.csv").write_text("1")
    said = course.run("report", fails=True).output
    assert f"1 in {LESSON} (ungraded)" in said and "hostwait grade" in said
