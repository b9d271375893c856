"""The commands `hostwait grade`, `accept`, `extend` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hostwait.errors import UserError, command

if TYPE_CHECKING:
    from hostwait.classroom.course import Course
    from hostwait.classroom.grading.autograde import GradingOptions, GradingReport
    from hostwait.classroom.grading.results import GradeRow

_MAX_TABLE_ROWS = 30


@click.command()
@click.argument("lesson", required=False)
@click.option("--jobs", "-j", type=click.IntRange(min=1), help="Parallel jobs [one per core].")
@click.option("--force", is_flag=True, help="Also run submissions that have not changed.")
@click.option("--no-sandbox", is_flag=True, help="Run submissions with your own permissions.")
@click.option("--reveal", is_flag=True, help="Let feedback show the inputs of failed hidden tests.")
def grade(
    lesson: str | None, jobs: int | None, force: bool, no_sandbox: bool, reveal: bool
) -> None:
    """Grade submitted/ into autograded/, feedback/ and the gradebook."""
    from hostwait.classroom.course import Course
    from hostwait.classroom.grading.autograde import GradingOptions

    course = Course()
    _grade(course, course.lessons(lesson), GradingOptions(jobs, force, not no_sandbox, reveal))


@click.command()
@click.argument("lesson")
@click.argument("students", metavar="STUDENT...", nargs=-1, required=True)
@click.option("--undo", is_flag=True, help="Put the work under review again.")
def accept(lesson: str, students: tuple[str, ...], undo: bool) -> None:
    """Let the score of work under review count, once you have looked at it."""
    from hostwait.classroom.course import Course
    from hostwait.classroom.grading import review
    from hostwait.notebooks.outputs import safe_text

    course = Course()
    [name] = course.lessons(lesson)
    for row in review.accept(course, name, students, undo):
        still = f" Not final yet ({row.withheld})." if row.withheld else ""
        done = "accepted" if row.accepted else "under review"
        line = f"{row.student}: {done} at {_score(row)}.{still}\n  The cause: {row.message}"
        click.echo(safe_text(line, limit=len(line)))


@click.command()
@click.argument("lesson")
@click.argument("students", metavar="STUDENT...", nargs=-1, required=True)
@click.option("--days", type=click.IntRange(0, 3650), default=0, help="Days after the due date.")
@click.option("--hours", type=click.IntRange(0, 87600), default=0, help="Hours, added to the days.")
@click.option("--undo", is_flag=True, help="Remove the extension.")
def extend(lesson: str, students: tuple[str, ...], days: int, hours: int, undo: bool) -> None:
    """Give students more time, before or after they hand in.

    The time counts from the lesson's due date, and replaces any earlier extension.
    """
    from datetime import timedelta

    from hostwait.classroom.course import Course
    from hostwait.classroom.grading import extensions
    from hostwait.classroom.grading.marks import due_date

    time = timedelta(days=days, hours=hours)
    if bool(time) == undo:
        raise click.UsageError("Give --days or --hours, or else --undo.")
    course = Course()
    [name] = course.lessons(lesson)
    rows = extensions.extend(course, name, students, time)
    with course.gradebook() as gradebook:
        due = due_date(gradebook, name)
    for row in rows:
        until = f"due {due + time:%Y-%m-%d %H:%M} UTC" if due else "the lesson has no due date here"
        state = (
            f"{'Late' if row.late else 'On time'}, {_score(row)}." if row.score is not None else ""
        )
        done = "no extension" if undo else "extended"
        click.echo(f"{row.roster_id}: {done}, {until}. {state or row.message}")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def demo(folder: Path) -> None:
    """Make a course with a sample class, graded and with its feedback."""
    from hostwait.classroom import init_course, samples
    from hostwait.classroom.grading.autograde import GradingOptions
    from hostwait.runner.sandbox import unavailable

    made = init_course.init(folder)
    samples.hand_in(made)
    click.echo(f"Made a course in {folder}, with a small class of model-written submissions.")
    if reason := unavailable():
        click.echo(f"The samples are part of hostwait, and run without a sandbox: {reason}.")
    _grade(made, made.lessons(), GradingOptions(sandbox=not reason))
    click.echo(f"\nOpen a page in {folder / 'feedback'}, or try `hostwait export` in {folder}.")


def _grade(course: "Course", lessons: list[str], options: "GradingOptions") -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from hostwait.classroom.grading import autograde

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    quiet = not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=quiet) as bar:
        task = bar.add_task("Grading", total=None)
        reports = autograde.grade(
            course,
            lessons,
            options,
            lambda done, total: bar.update(task, completed=done, total=total),
        )
    for report in reports:
        click.echo("\n".join(_summary(report)))
    place = course.submitted("STUDENT", "LESSON")
    lost = [exam for exam in course.lost_exams() if course.has_work(exam)]
    if not reports and not lost:
        click.echo(f"There is nothing to grade. Each student's notebook belongs in {place}.")
    if strays := autograde.misplaced_notebooks(course):
        listed = "".join(f"\n  {click.format_filename(path)}" for path in strays[:10])
        more = f"\n  and {len(strays) - 10} more" if len(strays) > 10 else ""
        click.echo(f"\nNot graded, for not being in a folder like {place}:{listed}{more}")
    errors = course.folder_errors()
    for name in sorted(errors.keys() - lost):
        click.echo(f"\nWarning: {errors[name]}")
    if lost and lessons == course.lessons():
        raise UserError("\n".join(errors[exam] for exam in lost))


def _summary(report: "GradingReport") -> list[str]:
    from collections import Counter

    from hostwait.notebooks.outputs import safe_text
    from hostwait.runner.outcome import Status

    rows, ran = report.rows, set(report.graded)
    counts = Counter(row.status for row in rows)
    tally = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    unchanged = sum(row.record is not None and row.student not in ran for row in rows)
    lines = ["", f"{report.lesson}: {tally} ({len(ran)} run now, {unchanged} unchanged)"]
    width = max(len("student"), *(len(row.student) for row in rows))

    def section(title: str, entries: list[tuple[str, str]]) -> None:
        if entries:
            lines.extend(["", title, *(f"  {who:{width}}  {what}" for who, what in entries)])

    if len(rows) <= _MAX_TABLE_ROWS:
        table = [(row.student, f"{row.status:10}  {_score(row)}".rstrip()) for row in rows]
        section(f"  {'student':{width}}  {'status':10}  score", table)
    fine = (Status.GRADED, Status.MISSING)
    section(
        "Need a look:",
        [(row.student, f"{row.status}: {row.message}") for row in rows if row.status not in fine],
    )
    section(
        "Repaired:",
        [
            (row.student, repair)
            for row in rows
            if row.record and row.student in ran
            for repair in row.record.repairs
        ],
    )
    section(
        "Scores that changed:",
        [
            (row.student, f"{report.old_scores[row.student]:g} -> {_score(row) or 'no score'}")
            for row in rows
            if row.student in report.old_scores
        ],
    )
    if counts[Status.MISSING] and len(rows) > _MAX_TABLE_ROWS:
        absent = ", ".join(row.student for row in rows if row.status is Status.MISSING)
        lines += ["", f"Nothing handed in: {absent}"]
    if counts[Status.REVIEW]:
        how = command("hostwait", "accept", report.lesson, "STUDENT")
        lines += ["", f"A score under review counts once you accept it: `{how}`."]
    if waiting := sum(row.needs_manual_grade for row in rows):
        lines += ["", f"To be marked by hand in Formgrader: {waiting} of these submissions."]
    lines += [f"\nWarning: {warning}" for warning in report.warnings]
    return [safe_text(line, limit=len(line)) for line in lines]


def _score(row: "GradeRow") -> str:
    late = f" (late: -{row.late_penalty:g})" if row.late_penalty else ""
    manual = " (awaits a manual mark)" if row.needs_manual_grade else ""
    return "" if row.score is None else f"{row.score:g} / {row.max_score:g}{late}{manual}"


COMMANDS = [grade, accept, extend, demo]
