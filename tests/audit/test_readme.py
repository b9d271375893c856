"""The README's audit commands run as they are written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def commands(start, folder):
    """Returns the arguments of each command that begins with `start`, and puts the files that those
    commands need in `folder`.
    """
    shutil.copytree(ROOT / "examples", folder / "examples")
    lines = re.findall(rf"^{start} (audit .*)", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert lines
    return [shlex.split(line, comments=True) for line in lines]


def test_on_the_simulator(tmp_path):
    for arguments in commands("hostwait", tmp_path):
        command = [sys.executable, "-m", "hostwait", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "total += loss.item()" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["examples"]
