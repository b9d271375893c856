"""Tests the figure around a timeline: races, totals and text descriptions."""

import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest

from hostwait.render.text import counts, order_of_events
from hostwait.render.timeline.display import compare
from hostwait.render.timeline.lanes import Lanes
from hostwait.trace.records import Finding, FindingKind, Site
from render.scenes import Scene, training


def racing():
    trace = Scene().launch("to", 300, stream=1, is_copy=True).launch("mul", 80).trace
    later, earlier = Site("a.py", 7, "y = x * 2"), Site("a.py", 5, "x = batch.to(device)")
    race = Finding(FindingKind.STREAM_RACE, later, other=earlier, between=tuple(trace.launches))
    trace.findings.append(race)
    return trace


def test_a_race_is_drawn_between_its_two_launches_and_names_both_lines():
    picture = ElementTree.fromstring(racing().svg())
    rings, joint = picture.find("{*}g[@class='lead']")
    assert rings.get("d").count("M") == 2 and "L" in joint.get("d")
    shown = " ".join(" ".join(text.itertext()) for text in picture.findall("{*}text"))
    assert "a.py:7 y = x * 2 races" in shown and "a.py:5 x = batch.to(device)" in shown


def test_the_order_of_events_is_told_in_words():
    assert list(order_of_events(Lanes(training(steps=1)))) == [
        "At 0 ms the host spends 2 ms on load batch.",
        "At 2 ms the host launches forward, which runs on cuda:0 from 2.01 ms to 3.21 ms.",
        "At 2.01 ms the host launches backward, which runs on cuda:0 from 3.21 ms to 5.11 ms.",
        "At 2.02 ms the host launches a copy, which runs on cuda:0 from 5.11 ms to 5.11 ms.",
        "At 2.04 ms the host waits for 3.09 ms in line 4 total += loss.item().",
        "The host is done at 5.13 ms, and all work at 5.13 ms (simulated time).",
    ]
    assert list(order_of_events(Lanes(training(steps=100))))[-2] == "Not listed: 460 more events."


def test_nothing_in_a_trace_becomes_markup():
    trace = Scene().work("<b>", 9).read(1, '"><script>').trace
    assert not re.search("<b>|<script>|<i>", compare(**{"<i>": trace})._repr_html_())


MEASURE = """texts => texts.map(text => {
    const box = text.getBoundingClientRect();
    const {left, right} = box;
    return {words: text.textContent, left, right, scale: text.getScreenCTM().a};
})"""


@pytest.mark.browser
def test_totals_are_in_view_and_legible_in_any_window(page):
    html = compare(before=training(), a_race_with_a_rather_long_name=racing())._repr_html_()
    untrusted = re.sub("<source[^>]*>", "", html)
    # The share of the window that is left for output beside a notebook's prompt and side bars.
    for window, room, markup in [
        (1280, 860, html),
        (640, 470, html),
        (640, 470, untrusted),
        (375, 310, html),
    ]:
        page.set_viewport_size({"width": window, "height": 900})
        page.set_content(f'<body style="margin:0;width:{room}px">{markup}')
        assert "Host blocked 9.27 ms" in page.get_by_role("img").get_attribute("alt")
        width, address = page.locator("img").evaluate("img => [img.width, img.currentSrc]")
        assert width <= room
        # The text inside an image cannot be measured, so show the same picture at the same width.
        picture = b64decode(address.partition(",")[2]).decode()
        page.set_content(f'<body style="margin:0;width:{width}px">{picture}')
        texts = page.locator("text").evaluate_all(MEASURE)
        assert any("device idle 6.07 ms" in text["words"] for text in texts)
        for text in texts:
            assert text["left"] >= 0 and text["right"] <= width and 12 * text["scale"] >= 10.5, text


def test_a_graphs_replay_is_not_counted_as_one_kernel():
    scene = Scene().launch("graph replay", 300)
    assert counts(Lanes(scene.trace)) == "1 graph replay, 0 waits"
    assert counts(Lanes(scene.launch("mul", 80).trace)) == "1 kernel, 1 graph replay, 0 waits"
