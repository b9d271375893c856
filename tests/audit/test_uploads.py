"""Tests that experiment trackers and the Hugging Face Hub client send nothing during an audit.

This holds even if the program sets the address of their server.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest

PROGRAMS = {
    "wandb": """
import wandb
run = wandb.init(project="a", mode="online")
run.log({"loss": 0}), run.finish()
""",
    "mlflow": """
import mlflow
mlflow.set_tracking_uri(SERVER)
mlflow.set_experiment("a")
with mlflow.start_run():
    mlflow.log_metric("loss", 0)
mlflow.MlflowClient(SERVER).create_experiment("b")
""",
    "huggingface_hub": """
import huggingface_hub as hub
name = hub.create_repo("ada/model", exist_ok=True).repo_id
hub.upload_folder(repo_id=name, folder_path=".", run_as_future=True).result()
print(hub.HfApi().upload_file(path_or_fileobj=b"0", path_in_repo="a", repo_id=name).commit_url)
""",
}


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            listener.requests.append(f"{self.command} {self.path}")
            self.send_error(400)

        do_GET = do_POST = do_PUT = refuse

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.requests, listener.url = [], f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever).start()
        yield listener
        listener.shutdown()


@pytest.mark.trial
@pytest.mark.parametrize("library", PROGRAMS)
def test_nothing_reaches_the_server(library, server, tmp_path):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    (tmp_path / "train.py").write_text(f"SERVER = {server.url!r}{PROGRAMS[library]}")
    servers = dict.fromkeys(("WANDB_BASE_URL", "HF_ENDPOINT", "MLFLOW_TRACKING_URI"), server.url)
    variables = os.environ | servers | {"WANDB_API_KEY": "0" * 40, "WANDB_ERROR_REPORTING": "false"}
    command = [sys.executable, "-m", "hostwait", "audit", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, server.requests) == (0, []), done.stderr


def test_a_child_without_torch_has_them_switched_off_too(audit_script, tmp_path):
    (tmp_path / "wandb.py").write_text("def init(**options): return options['mode']")
    child = "import json, os, wandb; "
    child += "print(json.dumps([wandb.init(mode='online'), os.environ['MLFLOW_TRACKING_URI'][:5]]))"
    run = audit_script(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    assert json.loads(run.out.splitlines()[0]) == ["disabled", "file:"]
