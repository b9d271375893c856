"""Converts an instructor's Markdown comment to HTML. Formulas become MathML, so no script runs."""

from functools import cache
from typing import Any
from xml.etree import ElementTree

import mistune
from markupsafe import Markup


def to_html(comment: str) -> Markup:
    """Render a comment. Tags are escaped, since `List<Tensor>` is more common than HTML."""
    return Markup(_markdown()(comment))


@cache
def _markdown() -> Any:
    markdown: Any = mistune.create_markdown(
        escape=True, hard_wrap=True, plugins=["strikethrough", "table", "url", "math"]
    )
    markdown.renderer.register("inline_math", lambda _, latex: _formula(latex, "inline"))
    markdown.renderer.register("block_math", lambda _, latex: _formula(latex, "block"))
    return markdown


def _formula(latex: str, display: str) -> str:
    from latex2mathml.converter import convert

    try:
        mathml = convert(latex, display=display)
        ElementTree.fromstring(mathml)
    except Exception:  # The converter's many exception types have no common base class.
        return Markup("<code>${}$</code>").format(latex)
    return mathml
