"""Tests auditing programs that start in different ways: modules, notebooks, torchrun, pytest."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")
READ = "import sys, torch\ntorch.ones(1, device='cuda').item()\n"
NO_WAITS = ["--max-waits", "0"]
RANKS = """
    import os, torch
    def train(rank):
        for _ in range(rank + 1):
            torch.ones(1, device="cuda").item()
        {ending}
    if __name__ == "__main__":
        {start}
"""
FORK = "torch.multiprocessing.start_processes(train, nprocs=2, start_method='fork')"


def by_rank(run):
    return sorted((wait["rank"], wait["line"], wait["count"]) for wait in run.report["waits"])


def test_a_module_runs_as_with_python(audit_script):
    Path("job/__init__.py").write_text("import torch\nDEVICE = torch.cuda.is_available()\n")
    source = READ + "from . import DEVICE\nprint(__name__, __spec__.name, sys.argv[1:], DEVICE)"
    run = audit_script(source, "-m", "--fast", target=["-m", "job.train"])
    assert run.out.startswith("__main__ job.train ['-m', '--fast'] True\n")
    assert run.waits == [(2, "scalar-read", 1)]


def test_an_installed_command_runs(audit_script, monkeypatch):
    info = Path("job/coach-1.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: coach\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[console_scripts]\ncoach = train:main\n")
    monkeypatch.setattr(sys, "path", [sys.path[0], os.path.abspath("job"), *sys.path[1:]])
    run = audit_script(READ + "def main(): return len(sys.argv)", "a", "b", target=["coach"])
    assert (run.status, run.waits) == (3, [(2, "scalar-read", 1)])


def test_a_notebook_runs_from_top_to_bottom(audit_script):
    cells = [
        {"cell_type": "markdown", "source": "# Title"},
        {"cell_type": "code", "source": ["%matplotlib inline\n", "!pip install nothing\n", READ]},
        {"cell_type": "code", "source": "%%time\nx = torch.ones(2, device='cuda')\nx"},
        {"cell_type": "code", "source": "here = %pwd\nprint(here)\nx.cpu();"},
    ]
    Path("job/work.ipynb").write_text(json.dumps({"cells": cells, "nbformat": 4}))
    run = audit_script("", target=["job/work.ipynb"])
    assert run.status == 0, run.err
    places = sorted((Path(w["file"]).name, w["line"], w["source"]) for w in run.report["waits"])
    assert places == [
        ("work.ipynb cell 2", 4, "torch.ones(1, device='cuda').item()"),
        ("work.ipynb cell 3", 3, "x"),
        ("work.ipynb cell 4", 3, "x.cpu();"),
    ]
    assert f"{Path('job').resolve()}\n" in run.out


def test_a_misplaced_option_is_named_before_the_run(audit_script):
    run = audit_script("import sys; print('ran', file=sys.stderr)", "--html", "page.html")
    assert run.err.startswith("--html went to the script.")


def test_editing_a_file_during_the_run_does_not_change_what_is_quoted(audit_script):
    Path("job/helper.py").write_text("def read(x):\n    return x.item()\n")
    run = audit_script("""
        import helper, torch
        for path in (__file__, helper.__file__):
            open(path, "w").write("edited\\n" * 9)
        x = torch.ones(1, device="cuda")
        helper.read(x), x[
            x > 0
        ]
    """)
    quoted = sorted(wait["source"] for wait in run.report["waits"])
    assert quoted == ["helper.read(x), x[x > 0]", "return x.item()"]


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(FORK, marks=posix_only),
        "torch.multiprocessing.spawn(train, nprocs=2)",
        pytest.param(FORK.replace("fork", "forkserver"), marks=[posix_only, pytest.mark.trial]),
    ],
    ids=["fork", "spawn", "forkserver"],
)
def test_children_are_reported_by_rank(audit_script, start):
    run = audit_script(RANKS.format(start=start, ending=""), options=NO_WAITS)
    assert by_rank(run) == [(0, 4, 1), (1, 4, 2)]
    assert (run.status, run.reasons) == (1, ["too-many-waits"])
    assert "rank 1" in run.out


@pytest.mark.trial
@pytest.mark.parametrize("launcher", [["torchrun"], ["-m", "torch.distributed.run"]])
def test_torchrun_is_reported_by_rank(audit_script, launcher):
    source = RANKS.format(start="train(int(os.environ['RANK']))", ending="")
    options = ["--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    target = [*launcher, *options, "--local-addr", "127.0.0.1", "job/train.py"]
    run = audit_script(source, options=NO_WAITS, target=target)
    assert by_rank(run) == [(0, 4, 1), (1, 4, 2)]
    assert (run.status, run.reasons) == (1, ["too-many-waits"])


@pytest.mark.trial
@pytest.mark.parametrize(("finish", "reasons"), [("", {"finding"}), (".wait()", set())])
def test_a_collective_that_nobody_waits_for_fails_a_strict_gate(audit_script, finish, reasons):
    source = (
        "import os, torch, torch.distributed as dist\n"
        "os.environ['GLOO_SOCKET_IFNAME'] = 'lo'\n"
        "dist.init_process_group('gloo')\n"
        "x = torch.ones(4, device='cuda')\n"
        f"dist.all_reduce(x, async_op=True){finish}\n"
        "x.div_(2)\n"
        "dist.barrier()\n"
        "dist.destroy_process_group()\n"
    )
    options = ["--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    target = ["torchrun", *options, "--local-addr", "127.0.0.1", "job/train.py"]
    run = audit_script(source, options=["--strict"], target=target)
    assert (run.status, set(run.reasons)) == (int(bool(reasons)), reasons)


@posix_only
@pytest.mark.trial
@pytest.mark.parametrize("how", ["shell", "exec"])
def test_a_program_that_hands_over_to_python_is_followed(audit_script, how):
    Path("job/real.py").write_text(READ)
    Path("run.sh").write_text(f"#!/bin/sh\n'{sys.executable}' job/real.py\n")
    source = "import os, sys; os.execv(sys.executable, [sys.executable, 'job/real.py'])"
    run = audit_script(source, target=["run.sh" if how == "shell" else "job/train.py"])
    assert (run.status, run.waits) == (0, [(2, "scalar-read", 1)])


@posix_only
@pytest.mark.parametrize(
    ("ending", "reason"), [("os.kill(os.getpid(), 9)", "unaudited"), ("1 / 0", "crash")]
)
def test_a_child_that_ends_badly_fails_the_gate(audit_script, ending, reason):
    start = (
        "p = torch.multiprocessing.get_context('fork').Process(target=train, args=[0]); p.start()"
    )
    run = audit_script(RANKS.format(start=start, ending=ending), options=["--max-waits", "9"])
    assert (run.status, run.reasons) == (1, [reason])


@pytest.mark.parametrize(
    ("call", "reasons"),
    [
        ("[sys.executable, '-c', '']", []),
        ("[sys.executable, '-I', '-c', '']", ["unaudited"]),
        ("[sys.executable, '-c', ''], env={**os.environ, 'PYTHONPATH': '.'}", ["unaudited"]),
    ],
)
def test_a_child_that_cannot_be_followed_fails_the_gate(audit_script, call, reasons):
    run = audit_script(
        READ + f"import os, subprocess; subprocess.run({call})", options=["--strict"]
    )
    assert run.reasons == reasons


@posix_only
def test_helpers_on_the_host_fail_nothing(audit_script):
    pool = "import multiprocessing as m\nwith m.get_context('fork').Pool(2) as p: p.map(abs, [1])"
    kept = "weight = torch.ones(9, device='cuda')\n"
    run = audit_script(READ + kept + pool, options=["--max-waits", "1"])
    assert (run.status, run.report["notes"]) == (0, [])
    assert "the host waited once.\n" in run.out  # And not "in 3 processes".


@posix_only
def test_children_that_get_the_same_process_id_are_each_reported(audit_script):
    run = audit_script(
        """
        import multiprocessing, os, torch
        real, parent = os.getpid, os.getpid()
        os.getpid = lambda: parent if real() == parent else 9_999_999
        def read(): torch.ones(1, device="cuda").item()
        for work in (lambda: os.kill(real(), 9), read, read):
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start(), child.join()
        """,
        options=["--max-waits", "9"],
    )
    assert (run.waits, run.reasons) == ([(4, "scalar-read", 1)] * 2, ["unaudited"])
    assert "child (2 processes); " in run.out


@posix_only
def test_a_child_does_not_wait_for_a_thread_of_its_parent(tmp_path):
    source = """
        import gc, multiprocessing, threading, torch
        from hostwait import syntax
        from hostwait.simulator import session
        from hostwait.simulator.core import machine
        def hold():
            with lock:
                holding.set(), forked.wait(0.5)
        def read():
            torch.ones(1, device="cuda").item(), syntax.parse("")
            assert gc.isenabled()
        for lock in (machine.machine._lock, session._switch, syntax.parser_lock()):
            holding, forked = threading.Event(), threading.Event()
            child = multiprocessing.get_context("fork").Process(target=read)
            threading.Thread(target=hold).start()
            holding.wait(), child.start(), forked.set(), child.join(30), child.kill()
            print(child.exitcode)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    # Uses a new interpreter, because the order in which fork hooks are registered matters.
    command = [sys.executable, "-m", "hostwait", "audit", "--max-waits", "3", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[:3]) == (0, ["0"] * 3), done.stderr
    assert "waited 3 times" in done.stdout


def test_a_spawned_worker_may_use_the_device_as_it_imports_the_script(audit_script):
    run = audit_script(
        """
        import torch
        MEAN = torch.ones(1).cuda()
        if __name__ == "__main__":
            options = dict(num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
            loader = torch.utils.data.DataLoader(range(6), 2, pin_memory=True, **options)
            print(sum(batch.cuda(non_blocking=True).sum() for batch in loader).item())
        """,
        options=["--max-waits", "3"],
    )
    assert (run.status, run.out[:3]) == (0, "15\n")
    places = {(wait["process"], wait["line"]) for wait in run.report["waits"]}
    assert places == {(None, 2), (None, 6), ("worker 0", 2)}


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.Popen([sys.executable, 'job/late.py'])",
        pytest.param(
            "os.system(f'{sys.executable} job/late.py &')",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc"),
        ),
    ],
)
def test_a_child_that_has_not_imported_torch_yet_fails_a_gate(audit_script, tmp_path, start):
    (tmp_path / "job/late.py").write_text(
        "import os, time\nwhile os.path.isdir(os.environ['HOSTWAIT_CHILDREN']): time.sleep(0.1)"
    )
    source = f"import os, subprocess, sys, torch; torch.ones(1, device='cuda'); {start}"
    run = audit_script(source, options=["--max-waits", "0"])
    assert (run.status, run.reasons) == (1, ["unaudited"])
    assert "job/late.py" in run.report["objections"][0]["text"]


def run_pytest(folder, tests, *options):
    (folder / "test_it.py").write_text(textwrap.dedent(tests))
    command = [sys.executable, "-m", "pytest", "-p", "hostwait.audit.plugin", "-rA", *options]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True
    ).stdout


SUITE = """
    import pytest, torch
    from conftest import DEVICE
    @pytest.fixture
    def x():
        return torch.ones(2).to(DEVICE)
    @pytest.mark.max_waits(0)
    def test_free(x):
        x + 1
    @pytest.mark.max_waits(1)
    def test_over(x):
        x[0].item(), x[1].item()
    @pytest.mark.max_waits(0)
    def test_on_host():
        torch.ones(2).sum()
    @pytest.mark.max_waits("3")
    def test_bad_limit(): ...
    def test_unlimited(x):
        x.cpu()
"""
CONFTEST = "import torch\nDEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'\n"


def test_pytest_is_on_before_collection_and_reports_by_test(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    out = run_pytest(tmp_path, SUITE, "--hostwait", "--strict-markers")
    for expected in [
        "PASSED test_it.py::test_free",
        "PASSED test_it.py::test_unlimited",
        "test_over - Failed: The host waited 2 times. The limit is 1.",
        "test_on_host - Failed: The work stayed on the host",
        "test_bad_limit - Failed: max_waits needs one whole number",
        "test_it.py::test_unlimited: 1 wait\n    test_it.py:19   x.cpu()",
        "Of 5 tests, 3 used the device and 2 waited.",
    ]:
        assert expected in out


@pytest.mark.trial
def test_a_limit_does_not_pass_unchecked_without_the_option(tmp_path):
    (tmp_path / "conftest.py").write_text("DEVICE = 'cpu'")
    out = run_pytest(tmp_path, SUITE, "-k", "free")
    assert "1 failed" in out
    assert "`pytest --hostwait` turns it on" in out


def test_pytest_pays_nothing_unless_asked(tmp_path):
    tests = """
        import sys
        def test_imports():
            loaded = [name for name in sys.modules if name.startswith(("hostwait", "torch"))]
            assert sorted(loaded) == ["hostwait", "hostwait.audit", "hostwait.audit.plugin"]
    """
    assert "1 passed" in run_pytest(tmp_path, tests)
