"""Finds the files that a shell command would change, for the common commands that change files."""

import glob
import os
import shlex
from collections.abc import Iterator

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "cmd"}
_CHANGE_ALL = {"rm", "rmdir", "unlink", "shred", "truncate", "tee", "touch", "chmod", "gzip"}
_CHANGE_ALL |= {"del", "erase", "rd"}  # Windows.
_MOVE = {"mv", "move", "ren"}
_COPY = {"cp", "rsync", "scp", "ln", "install", "copy", "xcopy"}
_PREFIXES = {"sudo", "env", "nohup", "time", "exec", "command", "then", "do", "else"}


def changed_by(command: str | list[str], folder: str) -> Iterator[str]:
    """The paths that `command`, a shell line or an argument list, would change from `folder`."""
    if not isinstance(command, str):
        yield from _changed_by_program(command, folder)
        return
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.escape = "" if os.name == "nt" else lexer.escape
    try:
        tokens = iter([*lexer, ";"])
    except ValueError:
        return
    words: list[str] = []
    for token in tokens:
        if token in (">", ">>", ">|", "&>", "&>>"):
            yield from _expand(next(tokens), folder)
        elif token and not token.strip(";&|()"):
            if words[:1] == ["cd"] and words[1:]:
                folder = _expand(words[1], folder)[0]
            yield from _changed_by_program(words, folder)
            words = []
        else:
            words.append(token)


def _changed_by_program(words: list[str], folder: str) -> Iterator[str]:
    while words and (words[0] in _PREFIXES or "=" in words[0]):
        words = words[1:]
    if not words:
        return
    name, args = os.path.basename(words[0]).lower().removesuffix(".exe"), words[1:]
    paths = [path for arg in args if arg and arg[0] != "-" for path in _expand(arg, folder)]
    if name in _SHELLS and len(args) > 1 and args[0].lower() in ("-c", "-lc", "-ec", "/c"):
        yield from changed_by(" ".join(args[1:]), folder)
    elif name in _CHANGE_ALL or (name == "sed" and any(arg.startswith("-i") for arg in args)):
        yield from paths
    elif name == "find" and not {"-delete", "rm", "mv"}.isdisjoint(args):
        yield from paths[:1]
    elif name == "dd":
        yield from (os.path.join(folder, arg[3:]) for arg in args if arg.startswith("of="))
    elif name in _MOVE | _COPY and paths:
        *sources, target = paths
        yield from sources if name in _MOVE else ()
        if os.path.isdir(target):
            yield from (os.path.join(target, os.path.basename(source)) for source in sources)
        else:
            yield target


def _expand(word: str, folder: str) -> list[str]:
    word = os.path.expanduser(os.path.expandvars(word))
    return sorted(glob.glob(os.path.join(glob.escape(folder), word))) or [
        os.path.join(folder, word)
    ]
