"""Grades one lesson with `hostwait grade` and with stock nbgrader, and compares time and scores.

    python benchmarks/grading.py                      # 100 submissions; stock takes many minutes
    python benchmarks/grading.py --stock 20           # stock grades only 20, and is scaled up
    python benchmarks/grading.py --scale 100 1000     # hostwait alone: time and memory by size

The submissions are all different. Each combines model-written answers from the lesson's tests.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from nbgrader.api import Gradebook

ROOT = Path(__file__).parents[1]
LESSON = "08_total_loss"

# A lower bound on the time: runs answers and tests with no repairs, shell, sandbox or files.
BARE = """
import json, os, sys, time
from hostwait.runner.worker.process import preload
import hostwait
preload(["torch", "hostwait.checks"], [])
work = json.load(sys.stdin)
sys.stdout = open(os.devnull, "w")
for cells in work:
    if os.fork() == 0:
        namespace = {"__name__": "__main__"}
        with hostwait.simulate():
            for source in cells:
                try:
                    exec(source.replace("%load_ext hostwait", ""), namespace)
                except Exception:
                    pass
        os._exit(0)
    os.wait()
os._exit(0)
"""


class Cost(NamedTuple):
    clock: float
    cpu: float
    grader_mb: float
    all_mb: float


def measure(folder: Path, *commands: list[str], stdin: str = "") -> Cost:
    """Measures a run. Peak memory is sampled resident memory, so a page that forked processes share
    is counted once for each process.
    """
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    began, before = time.perf_counter(), os.times()
    grader = together = 0
    for command in commands:
        with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryFile("w+") as given:
            given.write(stdin)
            given.seek(0)
            process = psutil.Popen(
                [sys.executable, *command],
                cwd=folder,
                env={**os.environ, "PATH": path},
                stdin=given,
                stdout=log,
                stderr=log,
            )
            while True:
                with suppress(psutil.TimeoutExpired):
                    code = process.wait(0.5)
                    break
                with suppress(psutil.Error):
                    sizes = [each.memory_info().rss for each in [process, *process.children(True)]]
                    grader, together = max(grader, sizes[0]), max(together, sum(sizes))
            if code:
                log.seek(0)
                sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return Cost(time.perf_counter() - began, cpu, grader / 2**20, together / 2**20)


def make_class(size: int) -> list[dict[str, str]]:
    known = tomllib.loads((ROOT / "tests/lessons/answers" / f"{LESSON}.toml").read_text("utf-8"))
    chance, found = random.Random(0), {}
    while len(found) < size:
        answers = {
            name: chance.choice(each["right" if chance.random() < 0.7 else "wrong"])["source"]
            for name, each in known.items()
        }
        found[tuple(answers.values())] = answers
    return list(found.values())


def filled_in(folder: str, answers: dict[str, str]) -> dict:
    notebook = json.loads((ROOT / folder / LESSON / f"{LESSON}.ipynb").read_bytes())
    for cell in notebook["cells"]:
        cell["source"] = answers.get(cell["id"], "".join(cell["source"]))
    return notebook


def make_course(folder: Path, students: list[dict[str, str]], stock: bool = False) -> Path:
    shutil.copytree(ROOT / "source" / LESSON, folder / "source" / LESSON)
    if not stock:
        shutil.copy(ROOT / "nbgrader_config.py", folder)
    measure(folder, ["-m", "nbgrader", "generate_assignment", LESSON])
    for number, answers in enumerate(students):
        path = folder / "submitted" / f"sample-{number:04}" / LESSON / f"{LESSON}.ipynb"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(filled_in("release", answers), indent=1))
    return folder


def scores(folder: Path) -> dict[tuple[str, str], float]:
    with Gradebook(f"sqlite:///{folder / 'gradebook.db'}") as gradebook:
        return {
            (notebook.student.id, grade.name): grade.score
            for notebook in gradebook.notebook_submissions(LESSON, LESSON)
            for grade in notebook.grades
        }


def needed_cells(answers: dict[str, str]) -> list[str]:
    return [
        cell["source"]
        for cell in filled_in("source", answers)["cells"]
        if cell["id"] in ("setup", *answers)
        or cell["id"].startswith("given_")
        or cell["metadata"]["nbgrader"]["grade"]
    ]


def scaled_up(cost: Cost, sample: int, size: int, folder: Path) -> Cost:
    """Extrapolates stock nbgrader's time. It grades submissions one at a time, and its two
    start-ups are counted only once.
    """
    if sample >= size:
        return cost
    start = measure(folder, *[["-m", "nbgrader", "--version"]] * 2)
    clock, cpu = (
        own + (whole - own) * size / sample for whole, own in zip(cost[:2], start[:2], strict=True)
    )
    return cost._replace(clock=clock, cpu=cpu)


def compare(scratch: Path, size: int, sample: int) -> None:
    students = make_class(size)
    ours = make_course(scratch / "ours", students)
    stock = make_course(scratch / "stock", students[:sample], stock=True)
    steps = [["-m", "nbgrader", step, LESSON] for step in ("autograde", "generate_feedback")]
    work = json.dumps([needed_cells(answers) for answers in students])
    costs = {
        "hostwait grade": measure(ours, ["-m", "hostwait", "grade"]),
        "stock nbgrader": scaled_up(measure(stock, *steps), sample, size, stock),
        "bare fork and exec, one core": measure(scratch, ["-c", BARE], stdin=work),
    }
    print(f"{size} submissions of {LESSON} on {os.cpu_count()} cores, start-up included")
    if sample < size:
        print(f"stock graded {sample} of them, and its times are scaled up")
    for name, cost in costs.items():
        print(f"{name:30}{cost.clock:8.1f} s by the clock{cost.cpu:8.1f} s of CPU")
    mine, theirs, bare = costs.values()
    print(f"faster than stock: {theirs.clock / mine.clock:.1f}x by the clock, ", end="")
    print(f"{theirs.cpu / mine.cpu:.1f}x by CPU; {mine.cpu / bare.cpu:.1f}x the bare fork's CPU")
    second = scores(stock)
    sampled = {student for student, _ in second}
    first = {key: score for key, score in scores(ours).items() if key[0] in sampled}
    if differences := sorted(first.items() ^ second.items()):
        sys.exit(f"The scores differ: {differences}")
    print(f"all {len(first)} test scores are the same; {sum(first.values()):g} points were earned")


def scale(scratch: Path, sizes: list[int]) -> None:
    print("submissions  clock (s)  each (ms)  CPU (s)  grader (MB)  all processes (MB)")
    for size in sizes:
        folder = make_course(scratch / str(size), make_class(size))
        cost = measure(folder, ["-m", "hostwait", "grade"])
        print(
            f"{size:11}{cost.clock:11.1f}{1000 * cost.clock / size:11.0f}{cost.cpu:9.1f}"
            f"{cost.grader_mb:13.0f}{cost.all_mb:20.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=100, help="submissions to compare on")
    parser.add_argument("--stock", type=int, metavar="N", help="how many of them stock grades")
    parser.add_argument("--scale", type=int, nargs="+", metavar="SIZE", help="time hostwait alone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.scale:
            scale(Path(temporary), options.scale)
        else:
            compare(Path(temporary), options.size, options.stock or options.size)
