"""How a check fails: with a diagnosis in place of a traceback."""

import re
from html import escape
from itertools import groupby

# Inline, because an untrusted notebook drops <style>. The colour suits a dark theme too.
_BOX = "padding: 8px 12px; background-color: rgba(230, 60, 50, 0.14); overflow-wrap: break-word"
_PROSE = "margin: 4px 0"
_CODE = "margin: 8px 0 8px 12px; font-family: monospace; white-space: pre-wrap"


class CheckFailed(AssertionError):
    """A test did not pass.

    `reason` is a stable code. `mistake` is a phrase that is the same for everyone who went wrong
    in the same way, so that a class's mistakes can be counted. `revealed` has the inputs and
    values that a hidden test leaves out of its message. `error` is what the answer raised.
    """

    hidden: bool = False  # Whether a hidden test failed.
    revealed: str = ""
    error: BaseException | None = None
    is_displayed: bool = False  # Whether the notebook has shown the diagnosis as HTML.

    def __init__(self, *paragraphs: str, reason: str = "requirement", mistake: str = "") -> None:
        super().__init__("\n\n".join(filter(None, paragraphs)))
        self.reason = reason
        self.mistake = mistake or str(self).partition("\n")[0].rstrip(".")

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines instead of the traceback."""
        return ["Not passed."] if self.is_displayed else str(self).splitlines()

    def html(self) -> str:
        """The diagnosis as paragraphs. Jupyter breaks the lines of plain text inside words."""
        headline, *rest = str(self).splitlines()
        parts = [f'<div style="{_PROSE}"><b>{escape(headline)}</b></div>']
        for is_code, lines in groupby(filter(None, rest), lambda line: line.startswith("    ")):
            if is_code:
                code = "\n".join(line[4:] for line in lines)
                parts.append(f'<div style="{_CODE}">{escape(code)}</div>')
            else:
                parts += (f'<div style="{_PROSE}">{_with_code(line)}</div>' for line in lines)
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{_BOX}">{"".join(parts)}</div>'


def _with_code(sentence: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(sentence))


class NotAttempted(CheckFailed):
    """The answer is still the blank that was handed out."""

    def __init__(self, exercise: str, detail: str = "") -> None:
        super().__init__(
            f"{exercise}: not attempted yet. {detail}".strip(),
            reason="not-attempted",
            mistake="did not attempt it",
        )


def quote_line(number: int | None, source: str) -> str:
    """One of the learner's lines, as a diagnosis shows it."""
    return f"    line {number}   {source}"
