"""Tests random sequences of a term's events, for a lesson and an exam.

After each event, every export gives the same scores, an upload to Canvas changes only the cells
that were graded, and no correct answer has lost points in a final score. A final score must also
equal the score that a new course gives for the same work.
"""

import copy
import shutil
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from grading.courses import RIGHT, TINY, Classroom, Work, check, tiny_lesson
from grading.test_not_their_answer import NEW_EXERCISE
from grading.test_present_state import HALF, TWO_ANSWERS, ZERO, worth
from grading.ways_out import assert_one_number
from hostwait.classroom.assignment import Assignment
from hostwait.classroom.exams import exam_folder
from hostwait.notebooks import files
from lms.canvas_model import Canvas

pytestmark = pytest.mark.usefixtures("one_runner")

EXAM = "final"
USERS = {"ann": 101, "bo": 102}
CODES = {"ann": "AAAA-0000-0001", "bo": "BBBB-0000-0002"}
COLUMNS, ESSAY = {TINY: 1, EXAM: 2}, 3
WORK = {
    "right": lambda work: work,
    "written": lambda work: work.write(why="So."),
    "whole-numbers": lambda work: work.write(double="double = lambda n: int(n) * 2"),
    "wrong": lambda work: work.write(area="area = abs"),
    "two-answers": lambda work: work.duplicate("double", TWO_ANSWERS),
    "cut-short": lambda work: work.text[:99],
    "anns-paper": lambda work: work.write(title=CODES["ann"]),
}
ALL_RIGHT = ("right", "written", "anns-paper")
EDITS = {
    "none": lambda work: work,
    "test-points": worth("area_value", 5),
    "no-points": worth("area_value", 0),
    "written-points": worth("why", 4),
    "stricter": lambda w: w.write(double_negative=check("", "", "assert double(.5)")["source"]),
    "added-test": lambda work: work.add("area_value", check("area_zero", "", "assert not area(0)")),
    "added-exercise": lambda work: work.add("area_value", *copy.deepcopy(NEW_EXERCISE)),
    "removed": lambda work: work.delete("double_negative"),
}
DATES = [None, datetime(2030, 1, 1), datetime(2030, 1, 5)]
TIMES = [None, "2029-12-31 12:00:00 UTC", "2030-01-02 12:00:00 UTC", "2030-01-09 12:00:00 UTC"]

students, names = st.sampled_from(sorted(USERS)), st.sampled_from(sorted(COLUMNS))
works, edits = st.sampled_from(list(WORK)), st.sampled_from(list(EDITS))


def write_key(root, student, edit):
    """Uses the tiny lesson as the exam's key, because generated keys need torch and are slow."""
    path = exam_folder.ExamFolder(root, EXAM).key(student)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(EDITS[edit](Work(tiny_lesson()).write(title=CODES[student])).text)


def new_canvas():
    assignments = {1: (TINY, 6), 2: (EXAM, 100), ESSAY: ("Essay", 10)}
    return Canvas({user: login for login, user in USERS.items()}, assignments)


def rooms_in(root):
    rooms = {name: Classroom(root, name) for name in COLUMNS}
    for room in rooms.values():
        room.canvas_ids = USERS
    return rooms


class Term(RuleBasedStateMachine):
    """A course, and a record of the instructor's decisions, to repeat them in a new course."""

    def __init__(self, template, seen):
        super().__init__()
        self.template, self.seen = template, seen
        self.scratch = Path(tempfile.mkdtemp())
        self.root = shutil.copytree(template.root, self.scratch / "course")
        self.rooms, self.canvas = rooms_in(self.root), new_canvas()
        self.excused = set()  # As of the last gradebook that was imported.
        self.config = (template.root / "nbgrader_config.py").read_text()
        self.due, self.extensions, self.marks, self.work = {}, {}, {}, {}

    @initialize(work=st.tuples(*[works] * 4), date=st.sampled_from(DATES[1:]), late=st.booleans())
    def begin(self, work, date, late):
        self.set_policy(HALF)
        for name, first, second in ((TINY, *work[:2]), (EXAM, *work[2:])):
            self.set_due(name, date)
            self.collect(name, "ann", first, late)
            self.collect(name, "bo", second, not late)
        self.grade()

    def solved(self, name, student, work):
        self.work[name, student] = work
        if name == EXAM:
            return WORK[work](self.template.right().write(title=CODES[student]))
        notebook = self.rooms[name].blank()
        answers, ids = (
            {**RIGHT, "half": "half = lambda n: n / 2"},
            {c["id"] for c in notebook.cells},
        )
        return WORK[work](notebook.write(**{each: answers[each] for each in answers.keys() & ids}))

    @rule(name=names, student=students, work=works, late=st.booleans())
    def collect(self, name, student, work, late):
        self.rooms[name].collect(student, self.solved(name, student, work), late)

    @rule(name=names, student=students, work=st.none() | works, time=st.sampled_from(TIMES))
    def resubmit(self, name, student, work, time):
        room = self.rooms[name]
        if work:
            room.hand_in(student, self.solved(name, student, work))
        (room.folder(student) / "timestamp.txt").unlink(missing_ok=True)
        if time:
            room.hand_in(student, {"timestamp.txt": time})

    @rule(name=names, student=students, days=st.sampled_from([0, 2, 30]))
    def extend(self, name, student, days):
        self.rooms[name].extend(student, days)
        self.extensions[name, student] = days

    @rule(name=names, date=st.sampled_from(DATES))
    def set_due(self, name, date):
        self.rooms[name].set_due(date)
        self.due[name] = date

    @rule(policy=st.sampled_from(["", ZERO, HALF]))
    def set_policy(self, policy):
        (self.root / "nbgrader_config.py").write_text(f"{self.config}\n{policy}\n")

    @rule(edit=edits, release=st.booleans(), grade=st.booleans())
    def edit_lesson(self, edit, release, grade):
        self.rooms[TINY].source.write_text(EDITS[edit](Work(tiny_lesson())).text)
        if release:
            self.rooms[TINY].hostwait("release", TINY, fails=edit == "no-points")
        if grade:
            self.grade()

    @rule(student=students, edit=edits, grade=st.booleans())
    def edit_key(self, student, edit, grade):
        [other], room = USERS.keys() - {student}, self.rooms[EXAM]
        before = room.current_rows()[other]
        write_key(self.root, student, edit)
        if grade:
            self.grade()
        if before.status != "ungraded":
            assert room.current_rows()[other] == before

    @rule(
        name=names,
        student=students,
        cell=st.sampled_from(["why", "area_value"]),
        mark=st.integers(0, 2),
    )
    def mark(self, name, student, cell, mark):
        if (self.rooms[name].folder(student, "autograded") / f"{name}.ipynb").exists():
            self.rooms[name].mark(student, cell, manual_score=mark)
            self.marks[name, student, cell] = mark

    @rule(name=names, student=students)
    def formgraders_autograde(self, name, student):
        self.rooms[name].press("autograde", student)
        assert self.rooms[name].current_rows()[student].status != "ungraded"

    @rule(name=names, student=students)
    def accept(self, name, student):
        if self.rooms[name].current_rows()[student].status == "review":
            self.rooms[name].hostwait("accept", name, student)

    @rule()
    def grade(self):
        self.rooms[TINY].hostwait("grade")
        for room in self.rooms.values():
            assert all(row.status != "ungraded" for row in room.current_rows().values())

    @rule(student=students, column=st.integers(1, 3), grade=st.sampled_from([1.25, 4.0, "EX"]))
    def grade_in_canvas(self, student, column, grade):
        self.canvas.grades[USERS[student], column] = grade

    @rule()
    def import_gradebook(self):
        (self.root / "canvas.csv").write_text(self.canvas.download())
        self.rooms[TINY].hostwait("roster", "canvas.csv")
        self.excused = {cell for cell, grade in self.canvas.grades.items() if grade == "EX"}

    @rule(name=names)
    def upload(self, name):
        self.seen["second uploads"] += any(at != ESSAY for _, at in self.canvas.grades)
        self.canvas.upload(self.upload_from(self.rooms[name]))

    def upload_from(self, room):
        room.hostwait(
            "export", room.lesson, "--to", "canvas", "--column", str(COLUMNS[room.lesson])
        )
        return room.stdout

    @invariant()
    def holds_to_the_rules(self):
        """Checks the rules on a copy, so that checking cannot affect the next event."""
        root = shutil.copytree(self.root, self.scratch / "copy")
        for name, room in rooms_in(root).items():
            scores, rows = assert_one_number(room), room.current_rows()
            self.seen.update(withheld=len(rows) - len(scores), final=len(scores))
            column, canvas = COLUMNS[name], copy.deepcopy(self.canvas)
            out_of = canvas.assignments[column][1]
            graded = {
                (USERS[who], column): round(score * (out_of / rows[who].max_score), 2)
                for who, score in scores.items()
                if (USERS[who], column) not in self.excused
            }
            canvas.upload(self.upload_from(room))
            assert canvas.grades == self.canvas.grades | graded
            for who in scores:
                if self.work[name, who] in ALL_RIGHT and not rows[who].accepted:
                    assert all(test.passed for test in rows[who].record.tests)
        files.remove_tree(root)

    @rule()
    def agrees_with_a_fresh_course(self):
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        for folder in ("source", "submitted", "exams"):
            shutil.copytree(self.root / folder, root / folder)
        shutil.copy(self.root / "nbgrader_config.py", root)
        # Copying the template's gradebook, which has no submissions, is faster than making one.
        shutil.copy(self.template.root / "gradebook.db", root)
        fresh = rooms_in(root)
        for name, due in self.due.items():
            fresh[name].set_due(due)
        fresh[TINY].hostwait("grade")
        for (name, student), days in self.extensions.items():
            fresh[name].extend(student, days)
        for (name, student, cell), mark in self.marks.items():
            if fresh[name].current_rows()[student].score is not None:
                fresh[name].mark(student, cell, manual_score=mark)
        for name, room in self.rooms.items():
            expected = fresh[name].current_rows()
            for who, row in room.current_rows().items():
                if row.final_score is not None:
                    other = expected[who]
                    assert (row.final_score, row.max_score) == (other.score, other.max_score)
                    assert other.final_score is not None or row.accepted

    def teardown(self):
        try:
            if self.work:
                self.agrees_with_a_fresh_course()
        finally:
            files.remove_tree(self.scratch)


@pytest.mark.parametrize(
    ("number", "terms"), [(9, 2), *(pytest.param(n, 50, marks=pytest.mark.trial) for n in range(4))]
)
def test_the_rules_hold_after_every_event_of_a_term(tiny, number, terms):
    (tiny.root / "canvas.csv").write_text(new_canvas().download())
    tiny.hostwait("roster", "canvas.csv")
    for student in USERS:
        write_key(tiny.root, student, "none")
    exam_folder.ExamFolder(tiny.root, EXAM).save(exam_folder.Manifest([1], [], "", "", CODES))
    Assignment.open(tiny.course, EXAM).register()
    seen = Counter()
    chosen = settings(
        max_examples=terms,
        stateful_step_count=12,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Shrinking a failure would take hours.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(number)(lambda: Term(tiny, seen)), settings=chosen)
    print(dict(seen))
    assert seen["final"] and seen["withheld"]
