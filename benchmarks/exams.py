"""Times making and grading an exam, and compares that with grading lesson 8 for the same class.

    python benchmarks/exams.py [--size 300]

Half of the students submit the answers in their own key. The others submit a neighbour's answers.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from grading import make_class, make_course, measure

EXAM = "final"


def notebook(course: Path, part: str, student: str) -> dict:
    return json.loads((course / "exams" / EXAM / part / student / f"{EXAM}.ipynb").read_bytes())


def hand_in(course: Path, student: str, author: str) -> None:
    answers = {
        cell["id"]: cell["source"]
        for cell in notebook(course, "keys", author)["cells"]
        if cell["metadata"]["nbgrader"]["solution"]
    }
    paper = notebook(course, "papers", student)
    for cell in paper["cells"]:
        cell["source"] = answers.get(cell["id"], cell["source"])
    folder = course / "submitted" / student / EXAM
    folder.mkdir(parents=True)
    (folder / f"{EXAM}.ipynb").write_text(json.dumps(paper))


def questions(course: Path, student: str) -> tuple[str, ...]:
    """Returns the questions of a student's paper, without the paper's name and code."""
    cells = notebook(course, "papers", student)["cells"]
    texts = ("".join(cell["source"]) for cell in cells if cell["id"].endswith(("prompt", "slow")))
    return tuple(text.rpartition(".*")[2] for text in texts)


def main(scratch: Path, size: int) -> None:
    def hostwait(*arguments: str):
        return measure(course, ["-m", "hostwait", *arguments])

    course = make_course(scratch, make_class(size))
    costs = {"grading lesson 8": hostwait("grade", "8")}
    students = sorted(path.name for path in (course / "submitted").iterdir())
    costs["making the papers"] = hostwait("exam", EXAM)
    honest, copying = students[::2], students[1::2]
    for student in honest:
        hand_in(course, student, student)
    for student, neighbour in zip(copying, honest, strict=False):
        hand_in(course, student, neighbour)
    costs["grading the papers"] = hostwait("grade", EXAM)
    export = [sys.executable, "-m", "hostwait", "export", EXAM]
    text = subprocess.check_output(export, cwd=course, encoding="utf-8-sig")
    lines = list(csv.DictReader(text.splitlines()))
    share = {line["student"]: float(line["score"]) / float(line["max_score"]) for line in lines}
    print(f"{size} students, start-up included")
    for name, cost in costs.items():
        print(f"{name:22}{cost.clock:8.1f} s by the clock{cost.cpu:8.1f} s of CPU")
    lesson, making, grading = costs.values()
    for name, one, other in (
        ("making / grading", making, grading),
        ("grading / lesson 8", grading, lesson),
    ):
        print(
            f"{name}: {one.clock / other.clock:.2f} by the clock, {one.cpu / other.cpu:.2f} by CPU"
        )
    print(f"different papers: {len({questions(course, student) for student in students})}")
    print(f"statuses: {', '.join(sorted({line['status'] for line in lines}))}")
    print(f"the lowest score of a key: {min(share[student] for student in honest):.0%}")
    print(f"a neighbour's answers earn {statistics.mean(share[s] for s in copying):.1%} on average")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=300, help="students in the class")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), parser.parse_args().size)
