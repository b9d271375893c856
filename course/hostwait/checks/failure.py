"""The exceptions that a failed check raises. They show a diagnosis instead of a traceback."""

import re
from html import escape
from itertools import groupby

# Inline styles, because an untrusted notebook drops <style>. The colour also works in a dark theme.
_BOX = "padding: 8px 12px; background-color: rgba(230, 60, 50, 0.14); overflow-wrap: break-word"
_PROSE = "margin: 4px 0"
_CODE = "margin: 8px 0 8px 12px; font-family: monospace; white-space: pre-wrap"


class CheckFailed(AssertionError):
    """A test did not pass.

    `reason` is a stable code. `mistake` is a phrase that is the same for all learners who made the
    same mistake, so that the class report can count them. `revealed` has the inputs and values
    that a hidden test leaves out of its message. `error` is the exception that the answer raised.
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
        """Format the diagnosis as HTML. Jupyter would wrap plain text in the middle of words."""
        headline, *rest = str(self).splitlines()
        parts = [f'<div style="{_PROSE}"><b>{escape(headline)}</b></div>']
        for is_code, lines in groupby(filter(None, rest), lambda line: line.startswith("    ")):
            if is_code:
                code = "\n".join(line[4:] for line in lines)
                parts.append(f'<div style="{_CODE}">{escape(code)}</div>')
            else:
                parts += (f'<div style="{_PROSE}">{_code_tags(line)}</div>' for line in lines)
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{_BOX}">{"".join(parts)}</div>'


def _code_tags(sentence: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(sentence))


class NotAttempted(CheckFailed):
    """The answer is still the stub that was handed out."""

    def __init__(self, exercise: str, detail: str = "") -> None:
        super().__init__(
            f"{exercise}: not attempted yet. {detail}".strip(),
            reason="not-attempted",
            mistake="did not attempt it",
        )


def quote_line(number: int | None, source: str) -> str:
    """Format one of the learner's lines for a diagnosis."""
    return f"    line {number}   {source}"
