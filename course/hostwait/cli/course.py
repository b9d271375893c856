"""The commands `hostwait init` and `hostwait release`, which create a course and its handouts."""

import textwrap
from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def init(folder: Path) -> None:
    """Make a standard nbgrader course, released and ready to grade."""
    from hostwait.classroom import init_course

    made = init_course.init(folder)
    click.echo(
        f"Made a course of {len(made.lessons())} lessons in {folder}.\n"
        "Hand out the notebooks in release/. Put the work you get back in\n"
        "submitted/STUDENT/LESSON/, then run `hostwait grade` in the course folder."
    )


@click.command()
@click.argument("lesson", required=False)
@click.option("--no-hints", is_flag=True, help="Leave out the exercises' hints.")
@click.option(
    "--standalone",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Also write DIR/LESSON.ipynb, which runs without hostwait installed.",
)
def release(lesson: str | None, no_hints: bool, folder: Path | None) -> None:
    """Check the lessons in source/ and regenerate release/, for one lesson or all."""
    from hostwait import lessons
    from hostwait.classroom.course import Course
    from hostwait.classroom.release import publish

    course = Course()
    every = sorted({*lessons.names(course.source), *course.folder_errors()})
    released, refusals = [], []
    for done in publish.release(course, course.lessons(lesson) if lesson else every, not no_hints):
        if done.errors:
            errors = textwrap.indent("\n".join(done.errors), "  ")
            refusals.append(f"{done.lesson} was not released:\n{errors}")
        else:
            released.append(done.lesson)
            click.echo(f"Released {done.lesson}")
    if folder and released:
        from hostwait import standalone

        written = standalone.write(course.released, released, folder)
        click.echo(f"Wrote {len(written)} files to {folder}")
    if refusals:
        raise click.ClickException("\n".join(refusals))


COMMANDS = [init, release]
