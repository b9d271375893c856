"""Times `hostwait check` on a finished course, and compares it with `import torch`.

It times the first run, and a second run with nothing changed: python benchmarks/progress.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from hostwait import lessons
from hostwait.learner import folder


def finish(course: Path) -> None:
    folder.fill(course)
    for lesson in lessons.packaged():
        source = nbformat.read(lessons.notebook_path(lessons.SOURCE, lesson), 4)
        answers = {c.id: c.source for c in source.cells if c.metadata.nbgrader.solution}
        notebook = nbformat.read(path := lessons.notebook_path(course, lesson), 4)
        for cell in notebook.cells:
            cell.source = answers.get(cell.id, cell.source)
        nbformat.write(notebook, path)


def seconds(*arguments: str) -> tuple[float, float]:
    """Returns the wall-clock time and the CPU time."""
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HOSTWAIT_CACHE"] = str(Path(scratch, "cache"))
        finish(course := Path(scratch, "course"))
        check = ("-m", "hostwait", "check", str(course))
        first = seconds(*check)
        rounds = [(seconds(*check), seconds("-c", "import torch")) for _ in range(5)]
    again, torch = (
        [statistics.median(each) for each in zip(*runs, strict=True)]
        for runs in zip(*rounds, strict=True)
    )
    print(f"{len(lessons.packaged())} finished lessons      clock      CPU")
    for name, (clock, cpu) in {
        "first check": first,
        "unchanged": again,
        "import torch": torch,
    }.items():
        print(f"{name:22} {clock:6.2f} s {cpu:6.2f} s")
    ratios = (f"{a / b:6.2f}" if b else "     -" for a, b in zip(again, torch, strict=True))
    print("unchanged / import    ", "   ".join(ratios))


if __name__ == "__main__":
    main()
