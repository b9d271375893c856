"""How a standalone notebook differs from the lesson's release, so that grading can look past it.

Both differences are told from a cell's text alone. Colab and Kaggle rewrite ids and metadata.
"""

import re

BEGIN = "# BEGIN HOSTWAIT CHECKER"
END = "# END HOSTWAIT CHECKER"
TITLE = "# @title Run this cell first: it unpacks the simulated GPU and the checks"

# Colab respells a title line, and adds its own options to it.
_TITLE = re.compile(r"^# ?@title Run this cell first\b.*\n?", re.M)
_BEGIN, _END = (re.compile(rf"^{mark}\b.*\n?", re.M) for mark in (BEGIN, END))
_NEIGHBOUR = re.compile(r"(?<!!)\[([^\[\]]*)\]\(\.\./(?:[^()\s/]*/)*([^()\s/#]+)(?:#[^()\s]*)?\)")


def without_checker(source: str) -> str | None:
    """What a learner added to the folded cell, usually nothing. None for any other cell."""
    begin = _BEGIN.search(source)
    if begin is None:
        return None
    end = _END.search(source, begin.end())
    rest = source[: begin.start()] + (source[end.end() :] if end else "")
    return _TITLE.sub("", rest).strip("\n")


def without_links(markdown: str) -> str:
    """Name the file that each link into the course leads to. An upload has no neighbours."""
    return _NEIGHBOUR.sub(r"\1 (the file `\2`)", markdown)
