"""The commands for an LMS (learning management system): Canvas, Moodle or Gradescope."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hostwait.errors import UserError

if TYPE_CHECKING:
    from hostwait.classroom.course import Course


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--encoding", metavar="NAME", help="The CSV's encoding if not UTF-8, e.g. cp1250.")
def roster(file: Path, encoding: str | None) -> None:
    """Import students from a class list, Canvas gradebook or Moodle worksheet.

    FILE is CSV or xlsx. A Canvas or Moodle file is kept, for `hostwait export` to fill in.
    """
    from hostwait.lms.roster.importer import import_roster

    with _open_course() as course:
        imported = import_roster(course, file, encoding)
    headings = list(imported.students[0])
    _print_table(headings, [[row[key] or "" for key in headings] for row in imported.students])
    count = _count(len(imported.students), "student")
    _echo([f"\nImported {count} from a {imported.kind}, {imported.new} new.", *imported.notes])


@click.command()
@click.argument("lesson")
@click.argument("download", metavar="ZIP", type=click.Path(path_type=Path))
def collect(lesson: str, download: Path) -> None:
    """Unpack a Canvas or Moodle download into submitted/.

    ZIP may also be the folder that it was unpacked to. Work that is replaced is kept in
    lms/replaced/.
    """
    from hostwait.lms.collect import collector

    with _open_course() as course:
        [lesson] = course.lessons(lesson)
        result = collector.collect(course, lesson, download)
    items = sorted(result.collected, key=lambda item: item.student)
    rows = [
        [item.student, item.change, "; ".join(["late"] * bool(item.submission.late) + item.remarks)]
        for item in items
    ]
    _print_table(["student", "submission", "remarks"], rows)
    changes = ", ".join(f"{n} {change}" for change, n in Counter(i.change for i in items).items())
    count = _count(len(items), "submission")
    source = result.kind.title()
    _echo([f"\nCollected {count} of {lesson} from {source}: {changes}.", *result.notes])
    if result.unmatched:
        _echo([f"\nNot matched, and not collected: {_count(len(result.unmatched), 'file')}"])
        _echo(f"  {name}: {reason}" for name, reason in result.unmatched)
    _echo([f"\nNext: hostwait grade {lesson}"])


@click.command()
@click.argument("lesson", required=False)
@click.option(
    "--to",
    type=click.Choice(["csv", "canvas", "moodle"], case_sensitive=False),
    default="csv",
    help="A plain CSV (the default), or the LMS file that `hostwait roster` imported.",
)
@click.option("--column", metavar="TEXT", help="Part of the heading of LESSON's column in Canvas.")
@click.option(
    "--feedback",
    metavar="ZIP",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write LESSON's feedback, as a zip to upload to Canvas or Moodle.",
)
def export(lesson: str | None, to: str, column: str | None, feedback: Path | None) -> None:
    """Write grades to standard output, as CSV or ready to upload.

    Without LESSON, it exports every lesson that has submissions. Only final scores are written.
    """
    from hostwait.lms.export import csv_export, return_zip, upload

    if column and to != "canvas":
        raise UserError("--column goes with --to canvas.")
    if feedback and to == "csv":
        raise UserError("--feedback goes with --to canvas or --to moodle.")
    with _open_course() as course:
        if to == "canvas":
            result = upload.to_canvas(course, lesson, column)
        elif to == "moodle":
            result = upload.to_moodle(course, lesson)
        else:
            result = csv_export.to_csv(course, lesson)
        if feedback and len(result.lessons) > 1:
            names = ", ".join(result.lessons)
            raise UserError(f"--feedback is for one lesson. Name one of: {names}.")
        if feedback:
            result.notes += return_zip.write_feedback(course, result.lessons[0], to, feedback)
        if not lesson:
            result.notes += [course.folder_errors()[exam] for exam in course.lost_exams()]
    _write_stdout(result.text)
    _echo(result.notes, err=True)


@click.command()
@click.argument("lesson", required=False)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    show_default=True,
    help="The page to write.",
)
def report(lesson: str | None, output: Path) -> None:
    """Write a page of the class's scores, pass rates and most common mistakes."""
    from hostwait.lms.export.report import write

    with _open_course() as course:
        summaries = write(course, lesson, output)
    for summary in summaries:
        parts = [f"{len(summary.scores)} graded"]
        if summary.scores:
            parts.append(f"median {summary.median:g} of {summary.max_score:g}")
        if waiting := summary.enrolled - len(summary.missing) - len(summary.scores):
            parts.append(f"{waiting} with no final score")
        _echo([f"{summary.lesson}: {', '.join(parts)}"])
        _echo(f"  {len(each.students)} {each.phrase}" for each in summary.mistakes[:3])
    _echo([f"Wrote {output}"])


@click.command()
@click.argument("lesson")
@click.option(
    "--hidden-results",
    type=click.Choice(["after_due_date", "after_published", "hidden", "visible"]),
    default="after_due_date",
    show_default=True,
    help="When students see the results of hidden tests.",
)
@click.option(
    "--no-sandbox",
    is_flag=True,
    help="Grade even if Gradescope's container has no sandbox. A submission could then cheat.",
)
def gradescope(lesson: str, hidden_results: str, no_sandbox: bool) -> None:
    """Build LESSON-gradescope.zip, an autograder to upload to Gradescope.

    It holds the lesson's solutions and hidden tests.
    """
    from hostwait.lms.gradescope import bundle

    with _open_course() as course:
        [lesson] = course.lessons(lesson)
        built = bundle.build(course, lesson, hidden_results, needs_sandbox=not no_sandbox)
    _echo([f"Wrote {built.path.name}. In Gradescope, set Autograder Points to {built.points:g}."])
    if built.manual_points:
        _echo([f"Enable manual grading for the other {built.manual_points:g} points."])
    _echo(["Give the container 3 GB of memory or more, and try it with Test Autograder."])


@contextmanager
def _open_course() -> Iterator["Course"]:
    from sqlalchemy.exc import DatabaseError

    from hostwait.classroom.course import Course

    try:
        yield Course()
    except OSError as error:
        place = error.filename or "the course folder"
        raise UserError(f"Cannot use {place}: {error.strerror}. Fix that and retry.") from None
    except DatabaseError as error:
        raise UserError(f"Cannot use the gradebook: {error.orig}. Fix that and retry.") from None


def _write_stdout(text: str) -> None:
    try:
        # Write bytes, because an LMS needs UTF-8 whatever the terminal's encoding is.
        click.echo(text.encode(errors="replace"), nl=False)
    except BrokenPipeError:
        raise
    except OSError as error:
        # Discard the buffered output, or Python would try to write it again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise UserError(
            f"Cannot write the grades: {error.strerror}. The output is incomplete, so do not "
            "upload it. Fix that and export again."
        ) from None


def _print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print the non-empty columns. Rows are never wrapped or cut, so that grep can find them."""
    from rich.cells import cell_len

    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    padded = []
    for column in columns:
        width = max(map(cell_len, column))
        padded.append([cell + " " * (width - cell_len(cell)) for cell in column])
    _echo("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def _echo(lines: Iterable[str], err: bool = False) -> None:
    """Print with control characters replaced, because students choose the names that are shown."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        text = "".join(char if char.isprintable() or char == "\n" else "?" for char in line)
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


COMMANDS = [roster, collect, export, report, gradescope]
