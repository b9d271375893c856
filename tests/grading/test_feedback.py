"""Tests how a marker's comments and marks appear on the learner's feedback page."""

import pytest

from grading.courses import TINY
from hostwait.classroom.feedback.comments import to_html

pytestmark = pytest.mark.usefixtures("one_runner")


@pytest.mark.parametrize(
    ("comment", "shown"),
    [
        ("Return a List<Tensor>.", "List&lt;Tensor&gt;"),
        ("`a < b` and *so* on", "<code>a &lt; b</code> and <em>so</em>"),
        ("Here $x^2$ grows.", "<msup><mi>x</mi><mn>2</mn></msup>"),
        ("$$\n\\frac{a}{b}\n$$", 'display="block"'),
        ("$\\frac{$ is broken", "<code>$\\frac{$</code>"),
        ("$a < b$", "<mi>a</mi>"),
        ("One line\nand another", "<br"),
    ],
)
def test_a_comment_keeps_its_text_and_sets_its_formulas(comment, shown):
    assert shown in to_html(comment)


@pytest.mark.browser
def test_a_comment_reads_as_it_was_meant_with_no_network(tiny, page):
    tiny.hand_in("a", tiny.right(why="So."))
    tiny.grade()
    tiny.mark("a", "why", comment="A List<Tensor> of $x_1$.", manual_score=1)
    tiny.grade()
    page.goto((tiny.folder("a", "feedback") / f"{TINY}.html").as_uri())
    comment = page.locator(".comment").last
    assert "A List<Tensor> of" in comment.inner_text() and "$" not in comment.inner_text()
    assert comment.locator("math").bounding_box()["width"] > 0


def test_a_mark_that_the_instructor_set_is_called_so(tiny):
    tiny.hand_in("a", tiny.right())
    tiny.grade()
    assert "instructor set" not in tiny.feedback("a")
    tiny.mark("a", "double_small", manual_score=0.5)
    tiny.grade()
    said = "Your instructor set this mark to 0.5 of 1. The automatic test, whose result follows"
    assert said in tiny.feedback("a")
