"""Switches off experiment trackers and uploads to the Hugging Face Hub.

Environment variables do most of this. Three libraries are also patched: a program's arguments can
override the variables of Weights & Biases and MLflow, and the Hub's would block downloads too.
"""

import inspect
import os
import re
from concurrent.futures import Future
from functools import partial, wraps
from pathlib import Path
from typing import Any

from ...imports import when_imported

_HUB_WRITE = re.compile(
    r"(create|upload|preupload|delete|update|move|duplicate|merge|add|set|permanently|super_squash"
    r"|copy|batch|sync)_\w+"
)


def _environment(folder: str) -> dict[str, str]:
    """`folder` is a new folder for trackers that can only be redirected."""
    return {
        "WANDB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": Path(folder, "mlruns").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "COMET_MODE": "OFFLINE",
        "COMET_START_ONLINE": "0",
        "COMET_OFFLINE_DIRECTORY": os.path.join(folder, "comet"),
        "NEPTUNE_MODE": "offline",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
    }


def switch_off(folder: str) -> None:
    os.environ.update(_environment(folder))
    keep_local = partial(_keep_mlflow_local, os.environ["MLFLOW_TRACKING_URI"])
    when_imported("wandb", _disable_wandb)
    when_imported("mlflow.tracking._tracking_service.utils", keep_local)
    when_imported("mlflow.tracking._model_registry.utils", keep_local)
    when_imported("huggingface_hub.hf_api", _skip_hub_writes)


def _disable_wandb(wandb: Any) -> None:
    init = getattr(wandb, "init", None)
    if init is None:  # Python imported a log folder named wandb, not the library.
        return

    @wraps(init)
    def disabled(*args: Any, **kwargs: Any) -> Any:
        return init(*args, **{**kwargs, "mode": "disabled"})

    wandb.init = disabled


def _keep_mlflow_local(local: str, module: Any) -> None:
    for kind in ("tracking", "registry"):
        for name in (f"get_{kind}_uri", f"_resolve_{kind}_uri"):
            if hasattr(module, name):
                setattr(module, name, lambda *args, **kwargs: local)


def _skip_hub_writes(module: Any) -> None:
    for name, method in list(vars(module.HfApi).items()):
        if _HUB_WRITE.fullmatch(name) and inspect.isfunction(method):
            setattr(module.HfApi, name, _skipped(module, method))
            if hasattr(module, name):  # The module's functions are methods of one client.
                setattr(module, name, getattr(module.api, name))


def _skipped(module: Any, method: Any) -> Any:
    """A replacement for `method` that uploads nothing and returns a result that looks right."""

    @wraps(method)
    def skip(client: Any, *args: Any, **kwargs: Any) -> Any:
        repository = str(kwargs.get("repo_id") or (args[0] if args else "audit"))
        url = f"{client.endpoint}/{repository if '/' in repository else 'audit/' + repository}"
        result = None
        if method.__name__ == "create_repo":
            result = module.RepoUrl(url, endpoint=client.endpoint)
        elif "CommitInfo" in str(method.__annotations__.get("return")):
            result = module.CommitInfo(f"{client.endpoint}/audit/skipped/commit/0", "", "", "0")
        if not kwargs.get("run_as_future"):
            return result
        future: Future[Any] = Future()
        future.set_result(result)
        return future

    return skip
