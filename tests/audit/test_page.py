"""Tests the audit's HTML report: its size, navigation and timeline."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from hostwait.render.report import page as report_page
from hostwait.render.report.audit_report import AuditReport
from hostwait.trace.log import Enter, HostTask, Kernel, Leave, Log, OptimizerStep, Sync
from hostwait.trace.records import Cause, Site, WaitKind
from hostwait.trace.replay import replay
from hostwait.trace.run import AuditedRun, Process
from render.test_figure import racing

READ = Cause(WaitKind.SCALAR_READ, "item", Site("train.py", 9, "seen = loss.item()"))


def training(steps, kernels, slow):
    """Builds a trace whose times all differ, as measured ones do, so the page compresses badly."""
    dice, log = random.Random(0), Log()
    for step in range(1, steps + 1):
        log.extend(
            [HostTask(200 + 50 * dice.random(), "load"), Enter("forward"), Enter("x"), Leave()]
        )
        for number in range(kernels):
            cost = 20_000 if (step, number) == (slow, 1) else 60 * dice.random()
            log.append(Kernel(f"op{number}", (0, 0), cost, False, 9 * dice.random(), 6))
        log.extend([Sync(READ, 12, stream=(0, 0)), Leave(), OptimizerStep("SGD#0")])
    return replay(log)


def write(path, *processes):
    path.write_text(
        report_page.render(AuditReport("train.py", AuditedRun(list(processes)))), "utf-8"
    )
    return path.as_uri()


def tab_to(page, text):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            return page.keyboard.press("Enter")
    pytest.fail(f"Tab never reaches {text}")


@pytest.mark.browser
def test_the_slow_step_among_3000_is_found_by_keyboard_on_a_phone(page, tmp_path):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(write(tmp_path / "a.html", Process(training(3000, 20, slow=1734))))
    page.locator("#timeline text").first.wait_for()
    assert (tmp_path / "a.html").stat().st_size < 2e6
    status, view = page.locator("#status"), page.locator("#view")

    tab_to(page, "Slowest step")
    assert status.inner_text().startswith("Step 1,734, the slowest: 2")
    assert all(name in page.locator("#timeline").text_content() for name in ("op1", "forward"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    sizes = "nodes => nodes.map(node => node.getBoundingClientRect().height)"
    assert min(page.locator("#timeline text").evaluate_all(sizes)) >= 12

    page.keyboard.press("Tab")
    page.keyboard.type("7\n")
    assert status.inner_text().startswith("Step 7:")

    tab_to(page, "Show its longest wait")
    assert "in step 1,734: train.py:9" in status.inner_text()
    wide = view.inner_text()
    page.keyboard.press("+")
    assert view.inner_text() != wide
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.closest('article').id") == "row-0"

    ranks = [Process(training(5, 3, slow), f"rank {n}", n) for n, slow in enumerate((2, 4))]
    page.goto(write(tmp_path / "b.html", *ranks))
    row = page.locator("article", has_text="rank 1")
    row.locator("code").first.dblclick()
    assert status.inner_text() == "" and page.evaluate("String(getSelection())")
    row.get_by_role("button").click()
    assert "in step 4" in status.inner_text()
    page.get_by_label("Process").select_option("rank 0")
    page.locator("#strip").click(position={"x": 100, "y": 50})
    assert status.inner_text().startswith("Step 2, the slowest")
    assert errors == []


@pytest.mark.trial
def test_a_page_stays_small_however_long_the_run(tmp_path):
    write(tmp_path / "a.html", Process(training(3000, 150, slow=5)))
    assert Path(tmp_path / "a.html").stat().st_size < 2e6


@pytest.mark.browser
def test_a_step_of_a_run_whose_host_is_far_ahead_is_shown_alone(page, tmp_path):
    log = Log()
    for step in range(1, 301):
        log.extend([HostTask(50), Kernel(f"kernel{step}", (0, 0), 5000), OptimizerStep("SGD#0")])
        log.extend([Sync(READ, 12, stream=(0, 0))] * (step % 100 == 0))
    page.goto(write(tmp_path / "a.html", Process(replay(log))))
    page.get_by_role("spinbutton").fill("234")
    page.keyboard.press("Enter")
    timeline = page.locator("#timeline")
    assert "cuda:0, stream 0 (step 234)" in timeline.text_content()
    assert timeline.locator(".name", has_text="kernel").all_text_contents() == ["kernel234"]
    page.get_by_role("button", name="Show it on the host").click()
    assert "Host waits (step 234)" in timeline.text_content()


@pytest.mark.browser
def test_a_race_leads_to_its_mark_on_the_timeline(page, tmp_path):
    trace = racing()
    trace.findings[0] = replace(trace.findings[0], why="It reads `<x>` early.")
    page.goto(write(tmp_path / "a.html", Process(trace)))
    assert page.locator("h1").inner_text().startswith("Fix the race first: a.py:7")
    assert page.locator("#finding-0 code", has_text="<x>").count() == 1
    assert "`" not in page.locator("main").inner_text()
    page.get_by_role("button", name="Show it on the timeline").click()
    assert page.locator("#timeline rect.race").count() == 2
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.closest('article').id") == "finding-0"
