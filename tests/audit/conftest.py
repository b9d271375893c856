"""Fixtures that run `hostwait audit` on a script."""

import atexit
import json
import multiprocessing.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostwait.cli import main


def _command(args):
    atexit._clear()  # The audit runs exit handlers, and must not run those of pytest.
    atexit.register(multiprocessing.util._exit_function)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        setattr(sys, name, os.fdopen(number, "w", encoding="utf-8"))
    main(args)


@pytest.fixture
def audit_script(tmp_path, monkeypatch):
    """Audits source as job/train.py, in a fork so that torch is imported only once."""
    import torch._dynamo  # noqa: F401  (An optimizer imports it.)

    import hostwait.audit.script
    import hostwait.simulator  # noqa: F401

    for name in ("LINES", "COLUMNS"):  # pytest-xdist's workers inherit them from readline.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    Path("job").mkdir()

    def run(source, *args, options=(), target=("job/train.py",)):
        Path("job/train.py").write_text(textwrap.dedent(source).lstrip(), encoding="utf-8")
        command = ["audit", "--json", "report.json", *options, *target, *args]
        Path("report.json").unlink(missing_ok=True)
        if sys.platform == "linux":
            child = multiprocessing.get_context("fork").Process(target=_command, args=[command])
            child.start()
            child.join(240)
            child.kill()
            status = child.exitcode
        else:
            with open("stdout", "w") as out, open("stderr", "w") as err:
                hostwait = [sys.executable, "-X", "utf8", "-m", "hostwait"]
                status = subprocess.call([*hostwait, *command], stdout=out, stderr=err)
        out, err = (Path(name).read_text("utf-8") for name in ("stdout", "stderr"))
        assert Path("report.json").exists(), err
        report = json.loads(Path("report.json").read_text())
        waits = sorted((wait["line"], wait["kind"], wait["count"]) for wait in report["waits"])
        reasons = [objection["reason"] for objection in report["objections"]]
        found = {"report": report, "waits": waits, "reasons": reasons}
        return SimpleNamespace(status=status, out=out, err=err, **found)

    return run
