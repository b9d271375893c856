"""Writes the class report: an HTML page of scores, pass rates and the most common mistakes."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from nbgrader.api import Student

from hostwait.classroom import gitignore
from hostwait.classroom.course import Course
from hostwait.classroom.exams import short_answers
from hostwait.classroom.grading.results import GradeRow, Status, Verdict
from hostwait.errors import UserError
from hostwait.lms.export.csv_export import handed_in, usual_maximum
from hostwait.render import templates
from hostwait.writing import write_user_file

_SIGNATURE = '<meta name="generator" content="hostwait report">'
_MAX_BARS = 21
_BLANK = "not-attempted"
_MANUAL = "manual-mark"
_GENERIC_REASONS = ("requirement", "assertion")


@dataclass
class Mistake:
    phrase: str
    example: str
    """The diagnosis that one of the students received."""
    students: set[str] = field(default_factory=set)
    exercises: list[str] = field(default_factory=list)


@dataclass
class ExerciseSummary:
    name: str
    outcomes: Counter[str]
    """How many students' answers were `passed`, `partly`, `failed` and `blank`."""
    mistakes: list[Mistake]

    @property
    def pass_rate(self) -> float:
        return self.outcomes["passed"] / self.outcomes.total()


@dataclass
class LessonSummary:
    lesson: str
    max_score: float
    enrolled: int
    graded: int
    """How many have current results. Some of them may still await a manual mark."""
    scores: list[float]
    """The final scores, which are the same as in an export."""
    late: int
    awaiting_marks: int
    exercises: list[ExerciseSummary]
    mistakes: list[Mistake]
    missing: list[str]
    needs_attention: list[GradeRow]

    @property
    def median(self) -> float:
        return statistics.median(self.scores)

    @property
    def full_marks(self) -> int:
        return sum(score >= self.max_score for score in self.scores)

    @property
    def hardest(self) -> list[ExerciseSummary]:
        lowest = min((exercise.pass_rate for exercise in self.exercises), default=1)
        return [exercise for exercise in self.exercises if exercise.pass_rate == lowest < 1]

    @property
    def histogram(self) -> list[tuple[str, int]]:
        """Return a label and a count for each bar. Full marks get a bar of their own."""
        step = max(1, math.ceil(self.max_score / (_MAX_BARS - 1)))
        starts = range(0, math.ceil(self.max_score), step)
        below = Counter(max(s, 0) // step * step for s in self.scores if s < self.max_score)
        bars = [(f"{start}", below[start]) for start in starts]
        return [*bars, (f"{self.max_score:g}", self.full_marks)]


def summarise(course: Course, lesson: str, rows: list[GradeRow]) -> LessonSummary:
    """Compute a lesson's statistics. Work that is stale or under review is listed, not counted."""
    counted = [row for row in rows if row.score is not None and row.status is not Status.REVIEW]
    verdicts: dict[str, dict[str, list[Verdict]]] = defaultdict(lambda: defaultdict(list))
    # An exam question is named after its kind, and repeats get a suffix such as _2. Merge those.
    is_exam = lesson in course.exams()
    for row in counted:
        for test in _final_verdicts(row):
            name = re.sub(r"_\d+$", "", test.exercise) if is_exam else test.exercise
            if test.mistake == short_answers.WRONG:
                test = replace(test, mistake="gave a wrong short answer")
            verdicts[name][row.roster_id].append(test)
    exercises = [
        ExerciseSummary(name, Counter(map(_outcome, tests.values())), _mistakes({name: tests}))
        for name, tests in verdicts.items()
    ]
    maximum = usual_maximum(rows)
    return LessonSummary(
        lesson,
        max_score=maximum,
        enrolled=len(rows),
        graded=len(counted),
        scores=[
            round(row.final_score * (maximum / row.max_score if row.max_score else 1), 6)
            for row in rows
            if row.final_score is not None
        ],
        late=sum(row.late for row in rows),
        awaiting_marks=sum(row.needs_manual_grade for row in counted),
        exercises=exercises,
        mistakes=_mistakes(verdicts),
        missing=[row.roster_id for row in rows if row.status is Status.MISSING],
        needs_attention=[row for row in rows if row.status not in (Status.GRADED, Status.MISSING)],
    )


def _final_verdicts(row: GradeRow) -> Iterator[Verdict]:
    """Yield a verdict for each scored cell. An instructor's manual mark overrides the test's."""
    tests = {test.grade_id: test for test in row.record.tests} if row.record else {}
    for cell, score in row.scores.items() if row.record else ():
        if score is None:
            continue
        test = tests.get(cell) or Verdict(cell, cell, row.points[cell], 0, _BLANK)
        if cell not in row.overridden:
            yield test
        elif score >= test.points:
            yield Verdict(test.exercise, cell, test.points, score)
        elif test.reason in ("", _BLANK):
            yield Verdict(test.exercise, cell, test.points, score, _MANUAL)
        else:
            yield replace(test, earned=score)


def _outcome(tests: list[Verdict]) -> str:
    if all(test.passed for test in tests):
        return "passed"
    if all(test.reason == _BLANK for test in tests):
        return "blank"
    return "partly" if any(test.earned for test in tests) else "failed"


def _mistakes(verdicts: dict[str, dict[str, list[Verdict]]]) -> list[Mistake]:
    """List mistakes, most common first. A student counts once, however many tests failed."""
    found: dict[str, Mistake] = {}
    for exercise, students in verdicts.items():
        for student, tests in students.items():
            for test in _distinct_failures(tests):
                phrase = test.mistake or "failed a test"
                mistake = found.setdefault(phrase, Mistake(phrase, test.diagnosis))
                mistake.students.add(student)
                if exercise not in mistake.exercises:
                    mistake.exercises.append(exercise)
    return sorted(found.values(), key=lambda mistake: -len(mistake.students))


def _distinct_failures(tests: list[Verdict]) -> list[Verdict]:
    """Keep the first failure for each reason. A generic reason counts only if it comes first."""
    first: dict[str, Verdict] = {}
    for test in tests:
        is_diagnosed = test.reason not in ("", _BLANK, _MANUAL)
        if is_diagnosed and not (first and test.reason in _GENERIC_REASONS):
            first.setdefault(test.reason, test)
    return list(first.values())


def write(course: Course, wanted: str | None, path: Path) -> list[LessonSummary]:
    grades = handed_in(course, wanted)
    summaries = [summarise(course, lesson, rows) for lesson, rows in grades.items()]
    if not any(summary.graded for summary in summaries):
        causes = Counter(
            f"{lesson} ({row.status}): {row.message}"
            for lesson, rows in grades.items()
            for row in rows
            if row.status is not Status.MISSING
        )
        listed = "".join(f"\n  {count} in {cause}" for cause, count in causes.most_common(10))
        problem = f"No submission has a current score:{listed}"
        raise UserError(problem if causes else "There are no grades yet: nothing was handed in.")
    if path.is_file() and path.stat().st_size and _SIGNATURE.encode() not in path.read_bytes():
        raise UserError(f"{path} is not an earlier report. Name another file with --output.")
    with course.gradebook() as gradebook:
        query = gradebook.db.query(Student.id, Student.first_name, Student.last_name)
        names = {student: " ".join(filter(None, name)) for student, *name in query}
    template = templates.load(
        Path(__file__).with_name("report.html"),
        {"percent": _percent, "who": lambda id: f"{names[id]} ({id})" if names.get(id) else id},
    )
    page = template.render(summaries=summaries, course=course.root.name, today=date.today())
    gitignore.ignore(course.root, path)
    with write_user_file(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return summaries


def _percent(share: float) -> str:
    """Format a percentage, without rounding 299 of 300 up to 100% or 1 of 300 down to 0%."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"
