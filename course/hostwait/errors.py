"""UserError, which a command prints without a traceback, and helpers for its messages."""

import re
import shlex
import sys


class UserError(Exception):
    """A problem that the user can fix. The message gives the cause and the next step."""


def command(*words: object) -> str:
    """A command to suggest, quoted for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    # Double quotes are the only quotes that both cmd and PowerShell accept. Trailing backslashes
    # are doubled, because a single one would escape the closing quote.
    return " ".join(
        word
        if re.fullmatch(r"[\w.:\\/=+-]+", word)
        else '"' + re.sub(r"(\\+)$", r"\1\1", word) + '"'
        for word in map(str, words)
    )


def needs_whole_install(missing: str) -> UserError:
    return UserError(
        f"This needs {missing}, which this environment lacks. The light install "
        "(`pip install ./course`) has only the simulator, the checks and the audit.\n"
        "For the whole course, run `pip install .` in a clone of the repository."
    )
