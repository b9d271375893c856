"""The timeline's colours, and the few SVG shapes that it is made of."""

from collections.abc import Iterable
from functools import lru_cache
from html import escape
from itertools import repeat
from unicodedata import east_asian_width

from hostwait.render.summary import printable

# Each name has a light and a dark colour. Blue, vermilion, green and yellow are distinct for
# colour-blind readers, and waits are striped as well.
FILLS = {
    "card": ("#fff", "#16191d"),
    "ink": ("#1f2328", "#e6e9ed"),
    "soft": ("#59636e", "#a0aab5"),
    "alert": ("#b23c00", "#ff9d66"),
    "track": ("#eef1f4", "#262b32"),
    "python": ("#d8dee5", "#39414b"),
    "work": ("#667380", "#66727f"),
    "launch": ("#62b1e8", "#7cc0f0"),
    "kernel": ("#0b66a8", "#2374b8"),
    "copy": ("#00805f", "#0c8263"),
    "wait": ("#c94a08", "#c24d10"),
    "idle": ("#fbe9a9", "#4a401b"),
    "dim": ("#735900", "#e3cb7a"),
}
STROKES = {
    "grid": ("#dfe3e8", "#30363e"),
    "link": ("#4aa3df", "#5b9bca"),
    "lead": ("#c94a08", "#f08a4d"),
}


def _rules(theme: int) -> str:
    fills = (f".hw .{name}{{fill:{colours[theme]}}}" for name, colours in FILLS.items())
    strokes = (f".hw .{name}{{stroke:{colours[theme]}}}" for name, colours in STROKES.items())
    return "".join((*fills, *strokes))


# The picture has its own background, so it stays legible where a viewer guesses the theme wrong.
_HEAD = (
    "<style>.hw{font:12px Helvetica,Arial,sans-serif}.hw .b{font-weight:700}"
    ".hw .big{font-size:14px}.hw .on{fill:#fff}.hw .deep{fill:#06263f}"
    ".hw .mid{text-anchor:middle}"
    ".hw .end{text-anchor:end}.hw .code{font-family:Menlo,'DejaVu Sans Mono',Consolas,monospace}\n"
    f"{_rules(0)}\n@media(prefers-color-scheme:dark){{{_rules(1)}}}</style>\n"
    '<pattern id="hw-stripes" width="6" height="6" patternUnits="userSpaceOnUse" '
    'patternTransform="rotate(45)"><path d="M0 0h2v6H0z" fill="#fff" opacity=".22"/></pattern>'
)

Box = tuple[float, float, float, float]  # Left, top, width, height.


def document(width: int, height: int, alt: str, shapes: Iterable[str]) -> str:
    title = "\n".join(map(_escaped, alt.split("\n")))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="hw" role="img" width="{width}" '
            f'height="{height}" viewBox="0 0 {width} {height}" style="max-width:100%;height:auto">',
            f"<title>{title}</title>",
            _HEAD,
            f'<rect class="card grid" x=".5" y=".5" width="{width - 1}" height="{height - 1}" '
            'rx="6"/>',
            *filter(None, shapes),
            "</svg>",
        ]
    )


def number(value: float) -> str:
    return f"{round(value, 1):g}"


def boxes(kind: str, shapes: Iterable[Box]) -> str:
    """Rectangles of one colour, as a single path."""
    path = "".join(dict.fromkeys(map(_box_path, shapes)))
    if not path:
        return ""
    stripes = f'<path fill="url(#hw-stripes)" d="{path}"/>' if kind == "wait" else ""
    return f'<path class="{kind}" d="{path}"/>{stripes}'


def lines(kind: str, pieces: Iterable[str], opacity: float = 1) -> str:
    path = "".join(dict.fromkeys(pieces))
    faint = f' opacity="{opacity}"' if opacity < 1 else ""
    return f'<path class="{kind}" fill="none"{faint} d="{path}"/>' if path else ""


def dashed(path: str) -> str:
    """The line that marks a limit."""
    return f'<path class="lead" fill="none" stroke-width="2" stroke-dasharray="5 3" d="{path}"/>'


def ring(shapes: Iterable[Box], joint: str) -> str:
    """Outlines that stand out on any bar, and a dashed line between them."""
    path = "".join(map(_box_path, shapes))
    return (
        f'<g class="lead" fill="none" stroke-width="2"><path d="{path}"/>'
        f'<path stroke-dasharray="3 2" d="{joint}"/></g>'
    )


def text(x: float, y: float, *runs: tuple[str, str], gap: int = 8) -> str:
    """A line of text made of runs, each a style and its words."""
    (style, words), *rest = [run for run in runs if run[1]] or [("", "")]
    if not words:
        return ""
    position = f'x="{number(x)}" y="{number(y)}"'
    if not rest:
        return f'<text class="{style}" {position}>{_escaped(words)}</text>'
    if "end" in style.split():
        position += ' class="end"'
    others = "".join(f'<tspan class="{s}" dx="{gap}">{_escaped(w)}</tspan>' for s, w in rest)
    return f'<text {position}><tspan class="{style}">{_escaped(words)}</tspan>{others}</text>'


def width(*runs: tuple[str, str], gap: int = 8) -> float:
    """Estimates the width of these runs of text. An image cannot measure the viewer's fonts."""
    widths = [sum(map(_character_width, words, repeat(style))) for style, words in runs if words]
    # Rounded, because Python 3.12 changed how sum() adds floats and the bytes must not change.
    return round(sum(widths) + gap * max(len(widths) - 1, 0), 3)


def fit(style: str, words: str, room: float) -> str:
    """The words, cut short with an ellipsis if they need more room."""
    words = words[:200]
    if width((style, words)) <= room:
        return words
    while words and width((style, words + "…")) > room:
        words = words[:-1]
    return words.rstrip() + "…" if words else ""


@lru_cache(maxsize=4096)
def _character_width(character: str, style: str) -> float:
    styles = style.split()
    if east_asian_width(character) in "WF":
        return 14.5
    if "code" in styles:
        return 7.25
    if character in " ,.:;!'|()[]fijlrtI":
        advance = 3.6
    elif character in "mwMW…":
        advance = 10.5
    else:
        advance = 8.4 if character.isupper() else 6.7
    return advance * (1.07 if "b" in styles else 1) * (14 / 12 if "big" in styles else 1)


def _box_path(box: Box) -> str:
    x, y, width, height = map(number, box)
    return f"M{x} {y}h{width}v{height}H{x}z"


def _escaped(words: str) -> str:
    return escape(printable(words), quote=False)
