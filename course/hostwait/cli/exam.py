"""The command `hostwait exam`, which makes a different exam paper for each student."""

import re
from pathlib import Path

import click

from hostwait.lessons import LAST_LESSON


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    numbers: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,2})\s*(?:[-\N{EN DASH}]\s*([0-9]{1,2})\s*)?", part)
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not 1 <= first <= last <= LAST_LESSON:
            raise click.BadParameter(f"write lessons from 1 to {LAST_LESSON}, as in 1-12 or 4,8-10")
        numbers.update(range(first, last + 1))
    return sorted(numbers)


@click.command()
@click.argument("name")
@click.option("--lessons", metavar="1-12", callback=_numbers, help="The lessons to cover [all].")
@click.option("--questions", type=click.IntRange(1, 40), metavar="N", help="How many [8].")
@click.option("--take-home", is_flag=True, help="Use only questions that repair code.")
@click.option("--standalone", is_flag=True, help="Also write papers that need nothing installed.")
@click.option(
    "--to",
    "lms",
    type=click.Choice(["canvas", "moodle"]),
    help="Also write the zip with which this LMS gives each student their paper.",
)
def exam(
    name: str,
    lessons: list[int] | None,
    questions: int | None,
    take_home: bool,
    standalone: bool,
    lms: str | None,
) -> None:
    """Make a different paper for each student on the roster, and its key."""
    from collections import Counter

    from hostwait.classroom.course import Course
    from hostwait.classroom.exams import make_exam
    from hostwait.exams import kinds
    from hostwait.lms.export import return_zip

    course = Course()
    made = make_exam.make(course, name, make_exam.ExamOptions(lessons, questions, take_home))
    folder, chosen = made.folder, made.folder.manifest.kinds
    where = _relative_to_cwd(folder.path)
    listed = ", ".join(kind + f" (x{n})" * (n > 1) for kind, n in Counter(chosen).items())
    click.echo(
        f"{name}: {len(made.new)} paper{'s' * (len(made.new) != 1)} made, "
        f"{len(made.students) - len(made.new)} unchanged.\n"
        f"Questions: {listed}.\n"
        f"Hand out {where / 'papers' / 'STUDENT' / f'{name}.ipynb'}, or print "
        f"{where / 'papers.html'}.\n"
        f"Back up {where}: git ignores it, and grading needs its keys."
    )
    if not any(kind.is_repair for kind in kinds.covering(folder.manifest.lessons)):
        click.echo("These lessons have no repair questions, so use a supervised room.")
    if standalone:
        make_exam.write_standalone(made)
        click.echo(f"The standalone papers are in {where / 'standalone'}.")
    if lms:
        paper = folder.standalone if standalone else folder.paper
        files = {student: paper(student) for student in made.students}
        notes = return_zip.write_papers(course, name, lms, files, where / f"{lms}.zip")
        click.echo("\n".join(notes))


def _relative_to_cwd(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


COMMANDS = [exam]
