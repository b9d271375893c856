"""Wraps SVG pictures in HTML that adapts to the window's width and has a text description."""

from base64 import b64encode
from collections.abc import Callable
from html import escape

from hostwait.render.text import describe_all, order_of_events
from hostwait.render.timeline.lanes import Lanes
from hostwait.render.timeline.picture import WIDTH, draw

# A notebook that is not trusted loses its <source> elements, so the <img> is of the middle size.
MIDDLE = 520
_WIDTH_BY_MEDIA_QUERY = {"(min-width: 1100px)": WIDTH, "(max-width: 700px)": 340}


def responsive(draw_at: Callable[[int], str], description: str) -> str:
    """A <picture> with alt text. `draw_at(width)` gives the SVG document for one width."""

    def address(width: int) -> str:
        return f"data:image/svg+xml;base64,{b64encode(draw_at(width).encode()).decode()}"

    sources = "".join(
        f'<source media="{window}" srcset="{address(width)}">'
        for window, width in _WIDTH_BY_MEDIA_QUERY.items()
    )
    alt = escape(" ".join(description.split()))
    image = f'<img src="{address(MIDDLE)}" alt="{alt}" style="max-width:100%">'
    return f"<picture>{sources}{image}</picture>"


def html(panels: dict[str, Lanes], *, notes: bool = True, limit_ns: int = 0) -> str:
    """A timeline, with its events as a list below it."""
    picture = responsive(
        lambda width: draw(panels, notes=notes, width=width, limit_ns=limit_ns),
        describe_all(panels),
    )
    lists = "".join(
        (f"<p>{escape(name)}</p>" if name else "")
        + f"<ol>{''.join(f'<li>{escape(event)}</li>' for event in order_of_events(lanes))}</ol>"
        for name, lanes in panels.items()
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{picture}'
        f"<details><summary>The order of events, in words</summary>{lists}</details></div>"
    )
