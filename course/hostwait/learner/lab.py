"""Opens a learner's folder in JupyterLab."""

import os
import shlex
import sysconfig
from pathlib import Path

from jupyterlab.labapp import LabApp

from hostwait.learner.folder import START

# Default settings, which a learner can override. They show line numbers, which failed checks cite.
_SETTINGS = Path(__file__).parent / "lab_settings"

# nbgrader's server extensions to disable: the instructor's tools, and the Validate button, which
# fails a correct answer that prints a warning. page_config.json disables their browser parts.
_NBGRADER = ("formgrader", "validate_assignment", "assignment_list", "course_list")


def launch(folder: Path) -> None:
    """Serve `folder` until the learner stops the server."""
    # Kernels and `!hostwait check` must find this environment even if it was never activated.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")
    os.chdir(folder)
    # If its output is redirected, Jupyter's default terminal is a login shell, which resets PATH.
    shell = shlex.quote(os.environ.get("SHELL") or "sh")
    terminal = [f"--ServerApp.terminado_settings=shell_command={shell}"] * (os.name != "nt")
    LabApp.launch_instance(
        [
            *terminal,
            f"--ServerApp.root_dir={Path.cwd()}",
            "--ServerApp.allow_root=True",
            f"--LabApp.default_url=/lab/tree/{START}",
            f"--LabApp.app_settings_dir={_SETTINGS}",
            "--LabApp.extension_manager=readonly",  # The default one looks up packages online.
            *(
                f"--ServerApp.jpserver_extensions=nbgrader.server_extensions.{name}=False"
                for name in _NBGRADER
            ),
        ]
    )
