"""The `hostwait drill` command, which writes a notebook of new practice questions."""

from pathlib import Path

import click

from hostwait import lessons


@click.command()
@click.argument("lesson", required=False)
def drill(lesson: str | None) -> None:
    """Write a new practice notebook, for one lesson or the whole course."""
    lessons.packaged()  # In the light install, fail with a clear message before an import fails.
    from hostwait.learner import paths
    from hostwait.learner.drill import write

    course = paths.here()
    path = write(course if course.is_dir() else Path(), lesson)
    click.echo(f"Your new practice notebook is {path}. Open it in JupyterLab.")


COMMANDS = [drill]
