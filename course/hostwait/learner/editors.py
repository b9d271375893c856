"""Detects whether Jupyter or VS Code may have a notebook open, with unsaved changes."""

import os
from pathlib import Path


def in_a_cell() -> bool:
    """Whether this command was started from a notebook cell. If so, Run All may repeat it."""
    return "JPY_PARENT_PID" in os.environ or "JPY_SESSION_NAME" in os.environ


def may_be_open(folder: Path) -> bool:
    """Whether `folder` may be open in an editor. Any file that a Jupyter server serves may be."""
    in_an_editor = {"JUPYTER_SERVER_ROOT", "VSCODE_PID"} & os.environ.keys()
    if in_a_cell() or in_an_editor or os.environ.get("TERM_PROGRAM") == "vscode":
        return True
    from jupyter_server.serverapp import list_running_servers

    try:
        roots = [Path(server["root_dir"]).resolve() for server in list_running_servers()]
    except (OSError, LookupError, ValueError):
        return True
    folder = folder.resolve()
    return any(folder.is_relative_to(root) or root.is_relative_to(folder) for root in roots)
