"""Renders an exam paper, or its answer key, as a printable HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mistune
from jinja2 import Template
from markupsafe import Markup

from hostwait.exams.paper import Item, numbered
from hostwait.render import templates


@dataclass(frozen=True)
class Paper:
    student: str
    name: str
    code: str
    items: Sequence[Item]


def page(exam: str, paper: Paper, solved: bool) -> str:
    return _template().render(exam=exam, paper=paper, solved=solved)


@cache
def _template() -> Template:
    markdown = mistune.create_markdown(escape=True, plugins=["table"])
    filters = {"markdown": lambda text: Markup(markdown(text)), "numbered": numbered}
    return templates.load(Path(__file__).with_name("paper.html.j2"), filters)


def combine_pages(pages: Sequence[Path]) -> str:
    """Join HTML pages into one. Each starts on a new sheet, even in double-sided printing."""
    texts = [path.read_text(encoding="utf-8") for path in pages]
    bodies = [text.partition("<body>")[2].rpartition("</body>")[0] for text in texts]
    script = Path(__file__).with_name("even_pages.js").read_text(encoding="utf-8")
    body = f"{''.join(bodies)}<script>\n{script}</script>\n"
    return f"{texts[0].partition('<body>')[0]}<body>{body}</body>\n</html>\n"
