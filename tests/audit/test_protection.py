"""Tests that an audit never changes the user's files, however the program writes or ends."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import hostwait
from audit import file_routes
from hostwait.audit.protection import commands, kept, linux, overlay

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")

NOBODY = 65534
PLACES = ["project", "project/mounted", "home", "home/.cache", "home/hf", "elsewhere, a:b"]
WITHOUT_NAMESPACES = """
from hostwait.audit.protection import linux
def refuse(): raise PermissionError(1, "unshare: Operation not permitted")
linux.enter_mount_namespace = refuse
from hostwait.cli import main
main()
"""


def snapshot(top):
    def content(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.read_bytes() if path.is_file() else None

    return {path: (content(path), path.lstat().st_mode) for path in top.rglob("*")}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Machine:
    """A user's folders, outside pytest's own so that another user can reach them."""

    def __init__(self, top):
        self.top, self.files, self.cache = top, top / "files", top / "cache"
        self.project = self.files / "project"
        self.project.mkdir(parents=True)
        self.user, self.python, self.mounts = None, sys.executable, []
        self.variables = {"HOME": self.files / "home", "HF_HOME": self.files / "home" / "hf"}
        self.variables |= {"HOSTWAIT_CACHE": self.cache, "XDG_CACHE_HOME": "", "HF_HUB_CACHE": ""}
        shutil.copy(file_routes.__file__, self.project)

    def become_ordinary(self):
        if os.geteuid():
            return
        self.user = NOBODY
        paths = [Path(hostwait.__file__).parents[1], *(p for p in sys.path if "-packages" in p)]
        self.variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        for self.python in (sys.executable, f"/usr/bin/python3.{sys.version_info[1]}"):
            check = "import importlib.util as u, hostwait, click; assert u.find_spec('torch')"
            try:
                if not subprocess.run([self.python, "-c", check], **self.options()).returncode:
                    return
            except OSError:
                continue
        pytest.skip("no Python with torch that another user may run")

    def options(self):
        def prepare():
            if self.mounts:
                linux.enter_mount_namespace()
            for mount in self.mounts:
                mount()
            if self.user:
                os.setgroups([]), os.setgid(self.user), os.setuid(self.user)

        environment = os.environ | {name: str(value) for name, value in self.variables.items()}
        return {"cwd": self.project, "env": environment, "preexec_fn": prepare, "text": True}

    def write_program(self, source):
        (self.project / "train.py").write_text(textwrap.dedent(source))
        for path in (self.top, *self.top.rglob("*")) if self.user else ():
            os.lchown(path, self.user, self.user)

    def start(self, *options, namespaces=True):
        launcher = ["-m", "hostwait"] if namespaces else ["-c", WITHOUT_NAMESPACES]
        report = ["--json", str(self.top / "report.json")]
        command = [self.python, *launcher, "audit", *report, *options, "train.py"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, **pipes, start_new_session=True, **self.options())

    def audit(self, *options, **how):
        process = self.start(*options, **how)
        try:
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
        assert (self.top / "report.json").exists(), err
        report = json.loads((self.top / "report.json").read_text())
        return SimpleNamespace(status=process.returncode, out=out, err=err, report=report)

    def require_overlay(self):
        if sys.platform != "linux":
            pytest.skip("an overlay needs Linux")
        trial = self.top / "trial"
        trial.mkdir()
        trial.chmod(0o777)
        code = (
            f"from {overlay.__name__} import *; from {overlay.__name__} import _try_small_overlay"
        )
        code += f"; linux.enter_mount_namespace(); _try_small_overlay(Path({str(trial)!r}))"
        done = subprocess.run([self.python, "-c", code], capture_output=True, **self.options())
        if done.returncode:
            error = done.stderr.splitlines()[-1]
            assert "[Errno" in error, done.stderr
            pytest.skip(f"this machine gives no overlay: {error}")


@pytest.fixture
def machine():
    top = Path(tempfile.mkdtemp(prefix="protection-")).resolve()
    top.chmod(0o755)
    yield Machine(top)
    kept.KeptFolder(top).remove()


ENDINGS = {
    "exit": "",
    "SIGHUP": "print('done', flush=True); time.sleep(99)",
    "SIGKILL": "print('done', flush=True); time.sleep(99)",
    "crash": "ctypes.memset(0, 0, 1)",
}


@pytest.mark.parametrize("user", ["root", "ordinary"])
@pytest.mark.parametrize(
    ("seed", "ending"),
    [
        (0, "exit"),
        (1, "SIGKILL"),
        *(pytest.param(n, e, marks=pytest.mark.trial) for n, e in enumerate([*ENDINGS] * 2, 2)),
    ],
)
def test_no_file_changes_however_the_program_writes_or_ends(machine, user, seed, ending):
    if user == "root" and os.geteuid():
        pytest.skip("the tests do not run as root")
    if user == "ordinary":
        machine.become_ordinary()
    machine.require_overlay()
    chance = random.Random(seed)
    routes = chance.sample(file_routes.ALL * 2, 2 * len(file_routes.ALL))
    source = "import ctypes, os, time, file_routes\n"
    for number, route in enumerate(routes):
        folder = machine.files / chance.choice(PLACES) / f"run-{number}"
        file_routes.fill(folder)
        source += f"file_routes.run(file_routes.{route.__name__}, {str(folder)!r})\n"
    # An ordinary user cannot put one overlay on a working folder that has a mount inside it.
    file_routes.fill(machine.project)
    source += "file_routes.run(file_routes.shell_copy, '.'); os.remove('results.txt')\n"
    source += "os.makedirs('new/run'); open('new/run/model.pt', 'w').write('zeros')\n"
    if not os.geteuid():
        mounted = machine.project / "mounted"
        mounted.mkdir(exist_ok=True)
        machine.mounts.append(lambda: linux.bind(mounted, mounted))
    machine.write_program(source + ENDINGS[ending])
    before = snapshot(machine.files)

    if ending.startswith("SIG"):
        process = machine.start()
        assert process.stdout.readline() == "done\n", process.communicate()[1]
        process.send_signal(getattr(signal, ending))
        process.communicate()
    elif ending == "crash":
        process = machine.start()
        process.communicate()
        assert process.returncode == -signal.SIGSEGV
    else:
        run = machine.audit()
        assert run.status == 0, run.err
        files = run.report["files"]
        assert files["folder"] in run.out
        assert str(machine.project / "new/run/model.pt") in files["written"]
        assert str(machine.project / "results.txt") in files["removed"]

    (folder,) = (machine.cache / "audits").glob("2*")
    wait_until(lambda: not (folder / "work").exists())
    assert snapshot(machine.files) == before
    copy = overlay.inside(folder / "files", machine.project / "new/run/model.pt")
    assert copy.read_text() == "zeros"


def test_an_ordinary_user_can_write_below_folders_of_other_owners(machine):
    if os.geteuid():
        pytest.skip("only root can set this up")
    machine.become_ordinary()
    machine.require_overlay()
    file_routes.fill(machine.project)
    machine.write_program("""
        import file_routes, os, tempfile
        file_routes.run(file_routes.append, ".")
        file_routes.run(file_routes.overwrite, "old")
        tempfile.NamedTemporaryFile(dir="/var/tmp").close()
        assert not os.access("/usr", os.W_OK) and not os.access("..", os.W_OK)
    """)
    os.chown(machine.files, 0, 0)
    for path in (machine.project, machine.project / "old", machine.project / "best.pt"):
        os.chown(path, NOBODY, 12345)  # As with a project's group on a cluster.
    before = snapshot(machine.files)
    run = machine.audit()
    assert run.status == 0, run.err
    assert snapshot(machine.files) == before


def test_no_mount_is_made_outside_a_namespace_of_our_own(tmp_path):
    with pytest.raises(RuntimeError, match="its own mount namespace"):
        linux.bind(tmp_path / "missing", tmp_path / "missing")


def test_keep_files_lets_the_program_change_them(audit_script):
    Path("best.pt").write_text("trained")
    source = "import os; open('best.pt', 'w').write(os.environ.get('WANDB_MODE', 'on'))"
    run = audit_script(source, options=["--keep-files"])
    assert (Path("best.pt").read_text(), run.report["files"]["protection"]) == ("on", "none")


@pytest.mark.parametrize("namespaces", [True, False])
def test_a_model_is_downloaded_once(machine, namespaces):
    if namespaces:
        machine.require_overlay()
    machine.write_program("""
        import os, pathlib
        blob = pathlib.Path(os.environ["HF_HOME"], "hub/models--a--b/blobs/1f")
        link = blob.parents[1] / "snapshots/model.safetensors"
        print("cached" if link.exists() and link.read_text() == "weights" else "downloading")
        if not link.exists():
            blob.parent.mkdir(parents=True), link.parent.mkdir()
            (blob.parents[2] / "CACHEDIR.TAG").touch()
            blob.write_text("weights"), link.symlink_to("../blobs/1f")
    """)
    first, second = (machine.audit(namespaces=namespaces).out.split()[0] for _ in range(2))
    assert (first, second) == ("downloading", "cached")
    assert (machine.files / "home").exists() != namespaces
    if namespaces:
        machine.variables["HF_HOME"] = machine.files / "another"
        assert machine.audit().report["files"]["written"] == []


def test_a_program_is_stopped_before_it_fills_the_disk(machine):
    if os.geteuid():
        pytest.skip("only root can set this up")
    machine.require_overlay()
    machine.cache.mkdir()
    machine.mounts.append(lambda: linux.mount("tmpfs", machine.cache, "tmpfs", options="size=64m"))
    machine.write_program("""
        import itertools, time
        for step in itertools.count():
            open(f"step-{step}.pt", "wb").write(bytes(1 << 20))
            time.sleep(0.03)
    """)
    run = machine.audit()
    assert run.status != 0
    assert "more than half of the free disk space" in run.report["failure"]
    assert 30 << 20 < run.report["files"]["bytes"] < 64 << 20


def test_old_runs_are_removed_but_not_one_that_is_running(tmp_path):
    running = kept.KeptFolder.create(tmp_path)
    running.path.rename(tmp_path / "1-0-running")
    for number in range(8):
        (tmp_path / f"1-{number}-ended" / "files").mkdir(parents=True)
    newest = kept.KeptFolder.create(tmp_path).path.name
    left = {path.name for path in tmp_path.iterdir()} - {"1-0-running"}
    assert left == {newest, *(f"1-{number}-ended" for number in (4, 5, 6, 7))}
    assert (tmp_path / "1-0-running").exists() or sys.platform != "linux"


def test_without_namespaces_every_known_route_is_stopped(machine):
    source = "import file_routes\n"
    for route in file_routes.SEEN_BY_THE_GUARD:
        file_routes.fill(machine.project / route.__name__)
        source += f"try: file_routes.run(file_routes.{route.__name__}, {route.__name__!r})\n"
        source += "except BaseException: print('stopped')\n"
    machine.write_program(source)
    machine.variables["PYTHONDONTWRITEBYTECODE"] = "1"
    before = snapshot(machine.files)
    run = machine.audit(namespaces=False)
    assert snapshot(machine.files) == before
    assert run.out.split().count("stopped") > len(file_routes.SEEN_BY_THE_GUARD)
    assert run.status == 1
    assert "overwrite/best.pt" in run.report["failure"]
    assert "--keep-files" in run.report["failure"]


def test_without_namespaces_a_program_may_use_new_files_and_no_more_is_claimed(machine):
    file_routes.fill(machine.project)
    machine.write_program("""
        import file_routes, os, pathlib, sqlite3
        assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == []
        for route in file_routes.ALL:
            file_routes.fill(pathlib.Path("out", route.__name__))
            file_routes.run(route, f"out/{route.__name__}")
        print(file=open(os.devnull, "w"))
    """)
    machine.variables["PYTHONDONTWRITEBYTECODE"] = "1"
    before = snapshot(machine.files)
    run = machine.audit(namespaces=False)
    assert run.status == 0, run.err
    assert snapshot(machine.files) == before
    assert "only partly protected" in run.report["notes"][-1]
    assert "unchanged" not in run.out
    assert list(Path(run.report["files"]["folder"]).rglob("best.pt"))


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("nvidia-smi > gpu.txt 2>&1; cat a", ["gpu.txt"]),
        ("cd sub && rm -rf a 'b c'", ["sub/a", "sub/b c"]),
        (["bash", "-c", "mv a b"], ["a", "b"]),
        (["cp", "a", "b"], ["b"]),
        (["git", "rev-parse", "HEAD"], []),
        ("sed s/a/b/ a | tee b", ["b"]),
    ],
)
def test_the_files_that_a_command_changes(tmp_path, command, changed):
    found = commands.changed_by(command, str(tmp_path))
    assert [os.path.relpath(path, tmp_path) for path in found] == changed
