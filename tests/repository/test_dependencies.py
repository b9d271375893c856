"""Tests that the package's imports match the declared dependencies of its two installs."""

import ast
import re
import sys
import tomllib
from importlib import metadata

from hostwait import lessons

ROOT = lessons.DATA
PACKAGE = ROOT / "course" / "hostwait"
WHOLE, LIGHT = (
    tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    for folder in (ROOT, ROOT / "course")
)
LIGHT_LAYERS = ("trace", "rules", "render", "simulator", "hollow", "recording", "audit", "checks")


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def declared(project, extras):
    optional = project.get("optional-dependencies", {}).values() if extras else ()
    return {name_of(each) for group in (project["dependencies"], *optional) for each in group}


def imports(paths):
    """Each library that these files import, with one of the files."""
    found = {}
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name.partition(".")[0]: path.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found[node.module.partition(".")[0]] = path.name
    ours = {"hostwait", *sys.stdlib_module_names}
    return {module: file for module, file in found.items() if module not in ours}


def undeclared(paths, names):
    providers = metadata.packages_distributions()
    return {
        module: file
        for module, file in imports(paths).items()
        if names.isdisjoint(map(name_of, providers.get(module, [module.lstrip("_")])))
    }


def test_every_import_is_declared():
    paths = list(PACKAGE.rglob("*.py"))
    assert "torch" in undeclared(paths, set())
    # pytest imports the plugin, and not the other way round.
    assert undeclared(paths, declared(WHOLE, extras=False) | {"pytest"}) == {}


def test_the_light_install_declares_what_its_layers_import():
    paths = [
        p
        for p in PACKAGE.rglob("*.py")
        if p.relative_to(PACKAGE).parts[0].removesuffix(".py") in LIGHT_LAYERS
    ]
    # IPython is imported only where it is already running.
    assert undeclared(paths, declared(LIGHT, extras=False) | {"pytest", "ipython"}) == {}


def test_the_two_installs_agree():
    assert set(LIGHT["dependencies"]) <= set(WHOLE["dependencies"])
    for key in ("name", "version", "license", "requires-python", "scripts", "entry-points"):
        assert LIGHT.get(key) == WHOLE.get(key)
    assert (ROOT / "course" / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_conda_and_pip_ask_for_the_same_libraries():
    conda = re.findall(r"^  - (\S+)", (ROOT / "environment.yml").read_text(), flags=re.MULTILINE)
    wanted = {re.sub(r"^torch\b", "pytorch-cpu", name) for name in WHOLE["dependencies"]}
    assert wanted - {name.replace("_", "-") for name in conda} == set()
