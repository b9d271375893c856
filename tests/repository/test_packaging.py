"""The package works when it is installed away from the checkout."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from hostwait import lessons

ROOT = lessons.DATA


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    # Build from the source archive, to notice a file missing from it or from the wheel.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.trial
@pytest.mark.parametrize("package", [wheel, git_url])
def test_learn_and_demo_work_from_an_install(package, tmp_path):
    # A new environment that borrows this one's libraries, but not its editable install.
    # A copy of conda's Python, unlike a link to it, would not find conda's shared libraries.
    venv.create(tmp_path / "env", symlinks=os.name == "posix")
    paths = sysconfig.get_paths("venv", vars={"base": str(tmp_path / "env")})
    borrowed = [path for path in sys.path if path.endswith("site-packages")]
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(borrowed + site.getsitepackages()))
    python, hostwait = (Path(paths["scripts"], name) for name in ("python", "hostwait"))
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, package(tmp_path), cwd=tmp_path)

    where = run(python, "-c", "from hostwait.lessons import DATA; print(DATA)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(tmp_path)

    run(hostwait, "learn", "--no-launch", cwd=tmp_path)
    assert lessons.names(tmp_path / "my-course") == lessons.names(lessons.RELEASE)
    assert (tmp_path / "my-course" / "START.ipynb").exists()

    run(hostwait, "demo", "class", cwd=tmp_path)
    rows = run(hostwait, "export", cwd=tmp_path / "class").splitlines()
    assert len({row.partition(",graded,")[2] for row in rows}) > 3
