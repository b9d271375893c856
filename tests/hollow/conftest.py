"""Fixtures that run programs in the environment that has torch's CUDA build."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cuda_python(request):
    """Runs the Python of the environment that has torch's CUDA build. docs/hollow.md sets it up."""
    folder = Path(os.environ.get("HOSTWAIT_CUDA_ENV") or ROOT / ".venv-cuda")
    python = folder.absolute() / "bin" / "python"
    if not python.exists():
        stop = pytest.fail if request.node.get_closest_marker("hollow") else pytest.skip
        stop(f"{folder} is not an environment with torch's CUDA build. Run `make test-hollow`.")
    path = os.pathsep.join(str(ROOT / name) for name in ("course", "tests"))
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "COLUMNS": "100"}
    # Without cached bytecode, torch takes far longer to import.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*args, cwd=None, **variables):
        command = [python, *map(str, args)]
        env = environment | variables
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def audit(cuda_python, tmp_path):
    """Runs `hostwait audit --hollow` in an empty folder, on `source` or on the last arguments."""

    def run(*args, source="", needs=""):
        check = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
        if needs and cuda_python("-c", check, *needs.split()).returncode:
            pytest.skip(f"the environment with the CUDA build needs: {needs}")
        if source:
            (tmp_path / "train.py").write_text(f"import torch\n{source}\n")
            args = (*args, "train.py")
        outputs = "--json", "report.json", "--html", "report.html"
        done = cuda_python("-m", "hostwait", "audit", "--hollow", *outputs, *args, cwd=tmp_path)
        assert (tmp_path / "report.json").exists(), done.stderr[-3000:]
        return done, json.loads((tmp_path / "report.json").read_text())

    return run
