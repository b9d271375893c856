"""Chooses which submitted files to copy into a notebook's working folder, and their names."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from hostwait.notebooks import files
from hostwait.notebooks.lesson import Lesson
from hostwait.notebooks.names import names
from hostwait.notebooks.reading import MAX_CODE_CHARACTERS, printable
from hostwait.notebooks.review_reasons import ReviewReason

# The suffixes that Canvas, browsers, file managers and Jupyter add when a name is already taken.
_COPY = re.compile(r"(.+?)(?:-(\d+)| ?\((\d+)\)|-Copy(\d+)|(?: -)? [Cc]opy(?: (\d+))?)")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


@dataclass
class SupportFiles:
    kept: dict[str, Path] = field(default_factory=dict)  # By their paths in the working folder.
    repairs: list[str] = field(default_factory=list)
    review_reasons: list[ReviewReason] = field(default_factory=list)


def gather(lesson: Lesson, folder: Path, notebook: Path, code: str) -> SupportFiles:
    """Collect the files in `folder`, named relative to `notebook`. `code` is the learner's code."""
    usable, ignored = files.survey(folder, first=notebook.parent)
    result = SupportFiles()
    for path in usable:  # Files in the notebook's folder come first, so they win a name clash.
        root = notebook.parent if path.is_relative_to(notebook.parent) else folder
        name = path.relative_to(root).as_posix()
        if not any(map(files.is_notebook, map(Path, PurePosixPath(name).parts))):
            result.kept.setdefault(name, path)
    _restore_names(result, "\n".join([code, *modules(result.kept).values()]))
    for name, path in result.kept.items():
        if name in lesson.support and files.sha256(path) != files.sha256(lesson.support[name]):
            ignored[name] = "the lesson's file of that name differs, and was used"
    for name, why in list(ignored.items())[:5]:
        if name not in lesson.support or name in result.kept:
            result.review_reasons.append(ReviewReason(f"{printable(name)} was ignored: {why}."))
    _look_for_answers(result, lesson)
    return result


def modules(kept: dict[str, Path]) -> dict[str, str]:
    """Read the Python files, up to the same total size as is allowed for a notebook's code."""
    found, remaining = {}, MAX_CODE_CHARACTERS
    for name, path in kept.items():
        if name.endswith(".py") and (size := path.stat().st_size) <= remaining:
            found[name] = path.read_text(encoding="utf-8-sig", errors="replace")
            remaining -= size
    return found


def _restore_names(result: SupportFiles, code: str) -> None:
    """Give helpers-1.py the name helpers.py as well, if that is what the code asks for."""
    copies: dict[PurePosixPath, list[tuple[int, str]]] = defaultdict(list)
    for name in result.kept:
        path = PurePosixPath(name)
        if (copy := _COPY.fullmatch(path.stem)) and path.name not in code:
            number = int(next(filter(None, copy.groups()[1:]), "1")[:9])
            copies[path.with_name(copy[1] + path.suffix)].append((number, name))
    for original, found in copies.items():
        asked = original.stem if original.suffix == ".py" else original.name
        if not re.search(rf"(?<!\w){re.escape(asked)}(?!\w)", code):
            continue
        wanted, versions = str(original), [name for _, name in sorted(found, reverse=True)]
        if wanted in result.kept:
            versions.insert(0, wanted)
        else:
            result.kept[wanted] = result.kept[versions[0]]
            result.repairs.append(printable(f"{versions[0]} was used as {wanted}."))
        if len({files.sha256(result.kept[name]) for name in versions}) > 1:
            cause = f"{versions[0]} was used, but {', '.join(versions[1:4])} differs from it."
            result.review_reasons.append(ReviewReason(printable(cause)))


def _look_for_answers(result: SupportFiles, lesson: Lesson) -> None:
    for name, text in modules(result.kept).items():
        bound = names(text).binds
        defined = frozenset(each.name for each in lesson.exercises if each.defines & bound)
        if defined and name not in lesson.support:
            cause = f"{printable(name)} holds a version that may be meant."
            result.review_reasons.append(ReviewReason(cause, defined, hides_work=True))
    for name in result.kept:
        if name.lower().endswith(_ARCHIVES) and name not in lesson.support:
            result.review_reasons.append(
                ReviewReason(f"{printable(name)} was not unpacked.", hides_work=True)
            )
