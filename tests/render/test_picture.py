"""Tests the timeline picture of a trace, and its text form."""

import re
import subprocess
import sys
import tracemalloc
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostwait.render.summary import duration
from hostwait.render.text import explain_waits
from hostwait.render.timeline import svg
from hostwait.render.timeline.display import Timeline, compare
from hostwait.render.timeline.lanes import Lanes
from hostwait.render.timeline.picture import LEFT
from hostwait.trace.records import Finding, FindingKind, Site, Unknown
from render.scenes import Scene, training


def texts(picture):
    found = ElementTree.fromstring(picture.svg()).findall(".//{*}text")
    return [" ".join(element.itertext()) for element in found]


def boxes(picture, kind):
    """The left edge, width and height of each rectangle of a kind, without the legend's."""
    paths = ElementTree.fromstring(picture.svg()).findall(f".//{{*}}path[@class='{kind}']")
    found = re.findall(r"M([\d.]+) \d+h([\d.]+)v(\d+)", "".join(p.get("d") for p in paths[:-1]))
    return [tuple(map(float, box)) for box in found]


def many_reads(count):
    scene = Scene()
    for _ in range(count):
        scene.launch("add", 2).read(4, "total += x[i].item()")
    return scene.trace


def test_the_picture_names_what_happened():
    shown = texts(training())
    assert "line 4 total += loss.item() 3 waits" in shown
    assert "host blocked 9.27 ms device idle 6.07 ms" in shown
    assert {"Host", "Device", "load batch", "forward", "simulated time"} <= set(shown)
    assert shown.count("idle 2.02 ms") == 2


def test_the_text_form_is_also_the_alt_text():
    trace = training()
    assert repr(trace) == (
        "Simulated timeline, 15.4 ms: 6 kernels, 3 copies, 3 waits.\n"
        "Host blocked 9.27 ms, device idle 6.07 ms.\n"
        "    line 4   total += loss.item()      3 waits"
    )
    assert ElementTree.fromstring(trace.svg()).findtext("{*}title") == repr(trace)


def test_a_measured_trace_never_says_simulated():
    trace = training()
    trace.simulated = False
    assert "measured time" in texts(trace)
    assert "simulated" not in trace.svg().lower()


@pytest.mark.parametrize(
    "options",
    [{"start": 123_456_789.1}, {"file": "Cell In[57]"}, {"file": "/tmp/ipykernel_9/1234.py"}],
)
def test_the_bytes_do_not_depend_on_the_session(options):
    assert training(**options).svg() == training().svg()


@pytest.mark.parametrize("file", ["/home/a/train.py", r"C:\work\train.py"])
def test_a_script_is_named_without_its_folder(file):
    assert "train.py:4 total += loss.item() 3 waits" in texts(training(file=file))


def test_compare_draws_on_one_scale():
    long, short = Scene().launch("a", 8000).trace, Scene().launch("b", 2000).trace
    both = compare(the_long_one=long, short=short)
    (_, long_width, _), (_, short_width, _) = boxes(both, "kernel")
    assert long_width / short_width == pytest.approx(4, rel=0.01)
    assert repr(both) == f"the long one\n{long!r}\n\nshort\n{short!r}"


def test_compare_explains_a_wrong_call():
    with pytest.raises(TypeError, match="needs named traces"):
        compare()
    with pytest.raises(TypeError, match="after is of type list"):
        compare(before=training(), after=[])


def test_an_empty_trace_says_so():
    assert "Nothing ran on the device." in texts(Timeline())


def test_each_stream_has_a_lane():
    scene = Scene().launch("a", 90).launch("b", 90, stream=1).launch("c", 90, device=1)
    names = [text for text in texts(scene.trace) if re.match("cuda|default|stream", text)]
    assert names == ["cuda:0", "default", "cuda:0", "stream 1", "cuda:1", "default"]


def test_work_queued_earlier_is_drawn_but_not_counted():
    earlier = Scene().launch("mm", 5000).trace
    trace = Timeline(start=1012, end=1012, backlog=list(earlier.launches))
    assert "mm 4 ms" in texts(trace)
    assert "0 kernels" in repr(trace)


def test_findings_and_unknown_operators_are_mentioned():
    trace = training()
    trace.findings.append(Finding(FindingKind.GRAPH_RETENTION, Site("c", 7, "total += loss")))
    trace.unknown.append(Unknown("aten.odd.default", Site("c", 8, "odd(x)")))
    for form in (" ".join(texts(trace)), " ".join(repr(trace).split())):
        assert "line 7 total += loss keeps a graph" in form
        assert "line 8 odd(x) unknown whether odd waits" in form


def test_lines_without_room_for_a_label_are_counted():
    scene = Scene()
    for line in range(1, 21):
        scene.read(line, "x.item()")
    assert "Not labelled: 15 waits on 15 other lines" in texts(scene.trace)
    assert repr(scene.trace).endswith("and 8 more lines")


def test_many_short_kernels_do_not_make_the_device_look_busy():
    trace = many_reads(2000)
    assert max(height for *_, height in boxes(trace, "kernel")) <= 2


def test_size_and_memory_stay_small():
    assert len(training().svg()) < 6000
    trace = many_reads(3000)
    tracemalloc.start()
    picture = trace.svg()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(picture) < 20_000
    assert peak < 400_000


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5000)), max_size=30),
    st.text(st.characters(), max_size=150),
)
def test_any_trace_gives_valid_xml_and_the_traces_own_totals(steps, words):
    scene = Scene(start=77)
    for action, length in steps:
        if action == 3:
            scene.work(words, length)
        elif action == 4:
            scene.read(length, words + "</text><script>\0")
        else:
            scene.launch(words, length, stream=action)
    trace, lanes = scene.trace, Lanes(scene.trace)
    assert ElementTree.fromstring(trace.svg().encode()).find(".//{*}script") is None
    assert (lanes.total_ns / 1e6, lanes.blocked_ns / 1e6, lanes.idle_ns / 1e6) == pytest.approx(
        (trace.total_ms, trace.blocked_ms, trace.idle_ms)
    )


@pytest.mark.parametrize(
    ("ns", "words"),
    [(0, "0 ms"), (26_000, "26 µs"), (999_700, "1 ms"), (1_254_000, "1.25 ms"), (7e9, "7 s")],
)
def test_durations(ns, words):
    assert duration(ns) == words


def test_waits_are_explained_by_line_with_each_reason_once():
    scene = Scene().read(9, "print(x)").read(12, "y.item()").read(12, "y.item()")
    assert explain_waits(scene.trace.waits) == (
        "    line 12   y.item()      2 waits\n"
        "    line 9    print(x)      1 wait\n\n"
        "It copies a value to the host.\nKeep it as a tensor."
    )


@pytest.mark.parametrize("theme", [0, 1], ids=["light", "dark"])
def test_text_has_enough_contrast(theme):
    def luminance(name):
        colour = (svg.FILLS[name][theme] if name in svg.FILLS else name)[1:]
        digits = re.sub("(.)", r"\1\1", colour) if len(colour) == 3 else colour
        linear = [((byte / 255 + 0.055) / 1.055) ** 2.4 for byte in bytes.fromhex(digits)]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    pairs = [(ink, "card") for ink in ("ink", "soft", "alert", "dim")] + [("dim", "idle")]
    pairs += [("#fff", bar) for bar in ("work", "kernel", "copy", "wait")]
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert lighter / darker >= 4.5, pair


def test_reports_and_profiler_traces_need_no_torch():
    code = "import sys, hostwait.audit.profiler.reader, hostwait.render.report.page\n"
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.browser
def test_in_a_browser_the_theme_is_followed_and_text_stays_inside(page):
    scene = Scene().work("w" * 90, 900).read(3, "W" * 300).launch("k" * 90, 500)
    scene.read(4, "漢字" * 80).trace.notes.append("note " * 99)
    page.set_content(compare(**{"long name " * 20: scene.trace}, other=training()).svg())
    edges = "all => all.map(t => t.getBBox()).flatMap(b => [b.x, b.x + b.width])"
    assert all(0 < x < 760 for x in page.locator("text").evaluate_all(edges))
    for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(22, 25, 29)")):
        page.emulate_media(color_scheme=scheme)
        assert page.locator("rect").evaluate("card => getComputedStyle(card).fill") == colour


@pytest.mark.parametrize("between", [0, 3, 60])
def test_a_device_that_stays_busy_is_not_drawn_idle(between):
    scene = Scene()
    for _ in range(8):
        scene.launch("model", 4000)
        for _ in range(between):
            scene.launch("add", 2)
    assert all(left + width <= LEFT + 4 for left, width, _ in boxes(scene.trace, "idle"))
    assert {height for _, _, height in boxes(scene.trace, "kernel")} == {28}
