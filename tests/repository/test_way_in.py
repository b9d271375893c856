"""Tests learn.py on mocked operating systems, and against local package indexes."""

import functools
import http.server
import os
import runpy
import socket
import subprocess
import sys
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostwait import lessons

SCRIPT = lessons.DATA / "learn.py"


@pytest.fixture
def indexes(tmp_path):
    """A server with two indexes of empty packages called torch: /cpu and /usual."""
    for index, version in (("cpu", "2.13.0+cpu"), ("usual", "2.13.0")):
        folder = tmp_path / "served" / index / "torch"
        folder.mkdir(parents=True)
        with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
            info = f"torch-{version}.dist-info"
            wheel.writestr("torch.py", f"print({version!r})")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def learn(tmp_path, monkeypatch, indexes):
    """The script's globals, set to work in an empty clone on Linux."""
    script = runpy.run_path(str(SCRIPT))["main"].__globals__
    (tmp_path / "pyproject.toml").write_text("")
    script["ROOT"] = tmp_path
    script["sys"] = SimpleNamespace(**vars(sys) | {"platform": "linux"})
    monkeypatch.setenv("HOSTWAIT_TORCH_INDEX", f"{indexes}/cpu")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return script


@pytest.fixture
def commands(learn):
    """Records the commands that the script would run. Those with a word in `failing` fail."""
    seen = SimpleNamespace(run=[], failing=set())

    def succeeds(*command):
        seen.run.append(list(map(str, command)))
        if "venv" in command:
            python = learn["python_in"](command[-1])
            python.parent.mkdir(parents=True, exist_ok=True)
            python.touch()
        return seen.failing.isdisjoint(command)

    learn["succeeds"] = succeeds
    return seen


def test_the_cpu_build_is_taken_first_and_once(learn, commands, indexes, tmp_path):
    learn["main"](["--set-up", "dev"])
    _, torch, rest = commands.run
    assert torch[-3:] == ["--index-url", f"{indexes}/cpu", "torch==2.13.0"]
    assert "--index-url" not in rest
    learn["main"](["--set-up", "course"])
    assert len(commands.run) == 3
    (tmp_path / "pyproject.toml").write_text("# A new dependency")
    learn["main"](["--set-up", "course"])
    assert len(commands.run) == 6


@pytest.mark.parametrize("trouble", ["refuses", "never answers", "has no torch"])
def test_a_failing_package_index_falls_back_to_pips_default(
    trouble, learn, commands, indexes, monkeypatch, capsys
):
    learn["TIMEOUT_SECONDS"] = 0.2
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if trouble == "never answers":
            port.listen()
        index = (
            f"{indexes}/no"
            if trouble == "has no torch"
            else f"http://127.0.0.1:{port.getsockname()[1]}"
        )
        monkeypatch.setenv("HOSTWAIT_TORCH_INDEX", index)
        learn["main"](["--set-up", "course"])
    _, install = commands.run
    assert "--index-url" not in install
    assert "usual index" in capsys.readouterr().out


def test_a_failed_download_falls_back_and_a_failed_install_is_tried_again(learn, commands):
    commands.failing = {"--index-url", "-e"}
    with pytest.raises(SystemExit, match="pip could not install"):
        learn["main"](["--set-up", "course"])
    commands.failing = {"--index-url"}
    assert learn["main"](["--set-up", "course"]) == 0
    assert len(commands.run) == 6


@pytest.mark.parametrize(
    ("system", "python"), [("win32", "Scripts/python.exe"), ("darwin", "bin/python")]
)
def test_other_systems_take_pypis_torch(system, python, learn, commands, tmp_path):
    learn["sys"].platform = system
    learn["platform"] = SimpleNamespace(machine=lambda: "arm64")
    learn["main"](["--set-up", "course"])
    _, install = commands.run
    assert Path(install[0]) == tmp_path / ".venv" / python


def test_a_system_that_cannot_run_the_course_is_told_what_to_use(learn):
    learn["sys"].platform, learn["platform"] = "darwin", SimpleNamespace(machine=lambda: "x86_64")
    with pytest.raises(SystemExit, match="standalone notebook"):
        learn["main"]([])
    learn["sys"].platform, learn["sys"].version_info = "win32", (3, 9)
    with pytest.raises(SystemExit, match=r"py -3\.12 learn\.py"):
        learn["main"]([])


@pytest.mark.trial
@pytest.mark.parametrize(("index", "version"), [("cpu", "2.13.0+cpu"), ("absent", "2.13.0")])
def test_pip_ends_up_with_the_right_build(index, version, learn, indexes, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{indexes}/usual")
    monkeypatch.setenv("HOSTWAIT_TORCH_INDEX", f"{indexes}/{index}")
    learn["CONTENTS"]["course"] = []
    python = learn["set_up"]("course", "torch==2.13.0")
    assert subprocess.check_output([python, "-c", "import torch"], text=True).strip() == version
