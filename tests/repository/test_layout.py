"""Tests the code's layout: folder sizes, class names, import cycles and documented examples."""

import ast
import graphlib
import inspect
import re
from collections import Counter

import pytest

import hostwait
from hostwait import checks, lessons
from hostwait.installation import PACKAGE

ROOT = lessons.DATA
MODULES = {path: ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def test_no_folder_has_more_than_16_python_files():
    counts = Counter(path.parent for path in [*MODULES, *(ROOT / "tests").rglob("*.py")])
    assert [folder for folder, count in counts.items() if count > 16] == []


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_there_is_no_import_circle():
    graph = pytest.importorskip("grimp").build_graph("hostwait", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(MODULES) - 1


def test_every_public_function_shows_a_call():
    public = [getattr(home, name) for home in (hostwait, checks) for name in home.__all__]
    public += [each for name, each in vars(checks.Call).items() if not name.startswith("_")]
    functions = [each for each in public if inspect.isfunction(each)]
    assert len(functions) > 20
    assert [each.__name__ for each in functions if "Example:" not in (each.__doc__ or "")] == []


def test_the_files_that_the_manual_names_exist():
    ours = [
        path.relative_to(ROOT).as_posix()
        for folder in ("course", "tests", "tools", "benchmarks", "examples")
        for path in (ROOT / folder).rglob("*.py")
    ]
    folders = "|".join(path.name for path in [*PACKAGE.iterdir(), ROOT / "tests"] if path.is_dir())
    for page in (ROOT / "docs").glob("*.md"):
        for name in re.findall(rf"[` ]((?:{folders})/[a-z_/]+\.py)", page.read_text("utf-8")):
            assert any(path.endswith(name) for path in ours), f"{page.name}: {name}"
