"""Starts the audit in child processes. Python runs it at startup, as its folder is on PYTHONPATH.

Recording starts only when the child imports torch, so other children are not slowed down. The
child may be another Python without hostwait, so this file needs only the standard library.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


class _OnFirstImport:
    """An import hook that starts the audit first, as the hollow runtime must load before torch."""

    def __init__(self) -> None:
        self.is_active = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not self.is_active or name not in ("torch", "hostwait"):
            return None
        self.is_active = False
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_active = True
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader.exec_module = self._load  # type: ignore[method-assign,union-attr]
        return spec

    def _load(self, module: Any) -> None:
        self.is_active = False
        del sys.modules[module.__name__]
        try:
            from hostwait.audit.children import begin
        except (ImportError, SyntaxError):
            # The parent reports a child as unaudited if its .began file is never removed.
            folder = os.environ["HOSTWAIT_CHILDREN"]
            if os.path.isdir(folder):
                with open(os.path.join(folder, f"{os.urandom(16).hex()}.began"), "w") as file:
                    file.write(f"A child was not audited: {sys.executable} has no hostwait.")
        else:
            begin()
        importlib.import_module(module.__name__)


def _protect_files() -> None:
    """Installs the hooks through the alias `_hostwait`. Importing `hostwait` starts the audit."""
    package = sys.modules["_hostwait"] = types.ModuleType("_hostwait")
    package.__path__ = [os.path.dirname(os.path.dirname(_HERE))]
    importlib.import_module("_hostwait.audit.protection.hooks").install()


def _run_shadowed_sitecustomize() -> None:
    others = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    sys.path[:] = others
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if os.environ.get("HOSTWAIT_CHILDREN"):
        sys.meta_path.insert(0, _OnFirstImport())
    _run_shadowed_sitecustomize()
    if os.environ.get("HOSTWAIT_PROTECTION"):
        _protect_files()
