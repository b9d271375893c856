"""The command that gives a learner new questions to practise on."""

from pathlib import Path

import click

from hostwait import lessons


@click.command()
@click.argument("lesson", required=False)
def drill(lesson: str | None) -> None:
    """Write a new practice notebook, for one lesson or the whole course."""
    lessons.packaged()  # On the light install, say so before any library is missed.
    from hostwait.learner import paths
    from hostwait.learner.drill import write

    course = paths.here()
    path = write(course if course.is_dir() else Path(), lesson)
    click.echo(f"Your new practice notebook is {path}. Open it in JupyterLab.")


COMMANDS = [drill]
