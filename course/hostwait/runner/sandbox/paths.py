"""Works out what a learner's code may read: the interpreter and its libraries, and no more."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import hostwait
from hostwait import lessons

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/fonts", "/etc/mime.types", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf"),
    *("/dev/zero", "/dev/random", "/dev/urandom"),
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu"),
)
# Not the whole prefix: it may be the course folder, or conda's root with its cache of packages.
_PREFIX_PARTS = ("bin", "lib", "lib64", "share", "pyvenv.cfg")
# The parts of any installed hostwait that hold solutions.
_SOLUTION_FOLDERS = ("_data", "classroom", "exams")


@dataclass
class Readable:
    trees: list[str] = field(default_factory=list)  # Readable with everything below them.
    listings: list[str] = field(default_factory=list)  # May only be listed, which imports need.


def readable(private: list[Path]) -> Readable:
    """Return the paths that Python needs, except `private` and hostwait's own solutions.

    An environment inside a private folder, such as a course's .venv, stays readable.
    """
    package = Path(hostwait.__file__).parent.resolve()
    prefixes = {Path(prefix) for prefix in (sys.prefix, sys.base_prefix)}
    imported_from = [Path(entry).resolve() for entry in sys.path if entry]
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    installed = [
        *(entry / "hostwait" for entry in imported_from),
        *(
            found
            for prefix in {*prefixes, Path("/usr"), Path("/usr/local")}
            for found in prefix.glob("lib*/python3*/*-packages/hostwait")
        ),
        package,
    ]
    hidden = {
        path.resolve()
        for path in [
            *private,
            lessons.DATA,
            lessons.DATA / "tests",
            *(copy / part for copy in installed for part in _SOLUTION_FOLDERS),
        ]
        if path.exists()
    }
    wanted = [
        *map(Path, _SYSTEM),
        *(prefix / part for prefix in prefixes for part in _PREFIX_PARTS),
        *(Path(folder) for folder in libraries if os.path.isabs(folder)),
        *imported_from,
        package,
    ]
    result = Readable()
    for path in sorted({path.resolve() for path in wanted if os.path.exists(path)}):
        _add(path, hidden, result)
    result.listings = [str(path) for path in [*imported_from, package] if path not in hidden]
    result.trees = list(dict.fromkeys(result.trees))
    return result


def _add(path: Path, hidden: set[Path], result: Readable) -> None:
    """Allow `path`. Landlock has no deny rules, so allow a hidden path's parent entry by entry."""
    if path in hidden:
        return
    if not any(path in secret.parents for secret in hidden):
        result.trees.append(str(path))
        return
    with suppress(OSError):
        for entry in path.iterdir():
            if not entry.is_symlink():
                _add(entry, hidden, result)
