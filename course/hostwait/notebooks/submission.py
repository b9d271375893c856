"""Finds the notebook to grade among the files that a learner handed in."""

import re
from pathlib import Path

from hostwait.notebooks import files, support_files
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.names import normalized_source
from hostwait.notebooks.reading import SubmittedCell, Unreadable, printable, read_cells
from hostwait.notebooks.repair import RebuiltNotebook, rebuild
from hostwait.notebooks.review_reasons import ReviewReason

MAX_NOTEBOOKS = 20


def rebuild_cells(lesson: Lesson, cells: list[SubmittedCell], name: str) -> RebuiltNotebook:
    rebuilt = rebuild(lesson, cells)
    if not rebuilt.is_this_lesson:
        rebuilt.repairs.clear()
        rebuilt.doubts.append(f"{name} has no exercise of {lesson.name}. Is it the wrong file?")
    return rebuilt


def rebuild_submission(lesson: Lesson, path: Path) -> RebuiltNotebook:
    """Rebuild the notebook at `path`. For a folder, choose the most likely notebook in it."""
    if not path.is_dir():
        rebuilt = rebuild_cells(lesson, read_cells(path), printable(path.name))
        return _add_support_files(rebuilt, lesson, path.parent, path)
    expected = f"{lesson.name}.ipynb"
    readable: dict[str, RebuiltNotebook] = {}
    unreadable: dict[str, Unreadable] = {}
    found = {
        printable(each.relative_to(path).as_posix()): each for each in _notebooks(path, lesson)
    }
    for name, file in list(found.items())[:MAX_NOTEBOOKS]:
        try:
            readable[name] = rebuild_cells(lesson, read_cells(file), name)
        except Unreadable as error:
            unreadable[name] = error
    ours = {name: each for name, each in readable.items() if each.is_this_lesson}
    if unreadable and not ours:
        raise next(iter(unreadable.values()))
    best = {name: each for name, each in ours.items() if each.is_attempted} or ours or readable
    name, rebuilt = next(iter(best.items()))
    if name != expected:
        rebuilt.repairs.insert(0, f"{name} was graded as {expected}.")
    others = [
        other for other in best if ours and other != name and _work(best[other]) != _work(rebuilt)
    ]
    others += [other for other in unreadable if lesson.name.lower() in other.lower()]
    if others:
        rebuilt.doubts.append(
            f"{name} was graded, but {', '.join(others)} was handed in too and differs from it. "
            "Leave only the one that should count."
        )
    if unread := [other for other in found if other not in readable and other not in others]:
        cause = f"{', '.join(unread[:3])} was handed in too, and could not be read."
        rebuilt.review_reasons.append(ReviewReason(cause, hides_work=True))
    return _add_support_files(rebuilt, lesson, path, found[name])


def _add_support_files(
    rebuilt: RebuiltNotebook, lesson: Lesson, folder: Path, notebook: Path
) -> RebuiltNotebook:
    found = support_files.gather(lesson, folder, notebook, "\n".join(rebuilt.own_code))
    rebuilt.files = found.kept
    rebuilt.repairs += found.repairs
    rebuilt.review_reasons += found.review_reasons
    return rebuilt


def _notebooks(folder: Path, lesson: Lesson) -> list[Path]:
    """List the notebooks, most likely first: the lesson's name, then the highest copy number."""
    found = files.list_files(folder)
    notebooks = [path for path in found if files.is_notebook(path)] or [
        path for path in found if path.stem == lesson.name and path.suffix in ("", ".json", ".txt")
    ]
    if not notebooks:
        only = printable(", ".join(path.name for path in found[:5]))
        raise Unreadable(f"There is no notebook, only {only}. Hand in {lesson.name}.ipynb itself.")

    def rank(path: Path) -> tuple[bool, bool, int]:
        numbers = re.findall(r"[0-9]+", path.name.replace(lesson.name, ""))
        copy = int(numbers[-1]) if numbers else 0
        return path.name != f"{lesson.name}.ipynb", lesson.name not in path.name, -copy

    return sorted(notebooks, key=rank)


def _work(rebuilt: RebuiltNotebook) -> list[str]:
    return [normalized_source(piece.source) for piece in rebuilt.pieces if not piece.from_lesson]
