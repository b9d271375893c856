"""The commands for learners: `hostwait learn`, `check` and `restore`."""

import json
from pathlib import Path

import click

from hostwait import lessons
from hostwait.errors import UserError

_folder_argument = click.argument("folder", metavar="[DIR]", required=False, type=Path)


@click.command()
@_folder_argument
@click.option("--no-launch", is_flag=True, help="Only copy the lessons.")
def learn(folder: Path | None, no_launch: bool) -> None:
    """Copy the missing lessons to DIR and open JupyterLab.

    DIR is the course that you are in, or else my-course. Your own work is never overwritten.
    """
    from hostwait.learner import folder as folders
    from hostwait.learner import paths

    folder = folder or paths.here()
    filled = folders.fill(folder)
    kept = len(lessons.packaged()) - len(filled.copied) - len(filled.updated)
    updated = f"{len(filled.updated)} untouched and brought up to date, " if filled.updated else ""
    counts = f"{len(filled.copied)} copied, {updated}{kept} kept"
    click.echo(f"Your lessons are in {folder.resolve()} ({counts}).")
    if not no_launch:
        from hostwait.learner import lab

        click.echo("Opening JupyterLab. Press Ctrl+C here to stop it.")
        lab.launch(folder)


@click.command()
@click.argument("path", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print your progress as a JSON object.")
def check(path: str | None, as_json: bool) -> None:
    """Run the visible tests, show your progress and say what to do next.

    PATH is a course folder, a notebook, or a lesson's name or number. Exits 1 unless all pass and
    every written answer is there.
    """
    lessons.packaged()  # In the light install, fail with a clear message before an import fails.
    from hostwait.learner import progress, report, summary

    folder, notebooks = progress.notebooks(path)
    course = []
    for lesson in progress.measure(notebooks):
        if not as_json:
            click.echo(summary.lesson(lesson))
        course.append(lesson)
    if as_json:
        click.echo(json.dumps(report.as_json(course, folder), indent=1))
    else:
        click.echo(summary.conclusion(course, folder))
    raise SystemExit(0 if all(lesson.is_done for lesson in course) else 1)


@click.command()
@click.argument("lesson")
@_folder_argument
def restore(lesson: str, folder: Path | None) -> None:
    """Get a fresh copy of a lesson, and keep your version next to it.

    If the lesson may be open in an editor, your file is left alone and the fresh copy gets
    another name.
    """
    from hostwait.learner import folder as folders
    from hostwait.learner import paths

    lesson = lessons.resolve(lesson, lessons.packaged())
    folder = folder or paths.here()
    if not folder.is_dir():
        raise UserError(f"There is no course in {folder}. Name your course's folder as DIR.")
    restored = folders.restore(folder, lesson)
    if restored.is_used:
        click.echo(
            f"You already have a second copy, {restored.blank}, so nothing was changed.\n"
            "For a third, run this command in a terminal (File > New > Terminal)."
        )
        return
    click.echo(f"{restored.blank} is a fresh copy.")
    if restored.is_beside:
        click.echo(
            f"{lesson}.ipynb may be open, so it was left as it is. It is still the one that counts."
            "\nCopy cells from one to the other, or swap their names in JupyterLab's file browser."
        )
    if restored.kept:
        click.echo(
            f"Your version, as last saved, is now {restored.kept}.\n"
            "If an editor still shows the lesson, use Save As there before you close or reload it."
        )


COMMANDS = [learn, check, restore]
