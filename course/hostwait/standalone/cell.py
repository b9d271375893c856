"""Builds a notebook's collapsed first cell, which holds the checker and lesson data as a zip."""

import base64
import io
import zipfile
from collections.abc import Mapping
from typing import Any

from hostwait.notebooks import standalone_markers

# This code must also parse on old versions of Python, so that it can tell the learner to upgrade.
# The checker is unpacked to real files so that tracebacks and child processes can find it.
_UNPACK = """\
# It installs nothing and needs no network. The long line is a zip archive of hostwait's source
# (BSD-3-Clause), which goes in a temporary folder, and of any data that the lesson reads.
def _unpack_hostwait(packed):
    import atexit, base64, importlib.util, io, os, shutil, sys, tempfile, zipfile

    if sys.version_info < (3, 11):
        raise RuntimeError("This notebook needs Python 3.11 or newer. Choose a newer runtime.")
    for library in ("torch", "numpy"):
        if importlib.util.find_spec(library) is None:
            raise RuntimeError("This notebook needs " + library + ". Install it, then try again.")
    try:
        archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(packed)))
        files = {name: archive.read(name) for name in archive.namelist()}
    except Exception:
        raise RuntimeError("This cell was changed. Copy it from a fresh download.") from None
    home, owner = tempfile.mkdtemp(prefix="hostwait-"), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(home, ignore_errors=True))
    for name, data in files.items():
        path = name[len("data/") :] if name.startswith("data/") else os.path.join(home, name)
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "wb") as file:
                file.write(data)
    sys.path.insert(0, home)
    print("The simulated GPU and the checks are unpacked. Go on to the next cell.")


_unpack_hostwait("PACKED")  # fmt: skip
del _unpack_hostwait"""


def checker_cell(package: Mapping[str, bytes], data: Mapping[str, bytes]) -> dict[str, Any]:
    packed = _pack({**package, **{f"data/{name}": content for name, content in data.items()}})
    source = [
        standalone_markers.TITLE,
        standalone_markers.BEGIN,
        _UNPACK.replace("PACKED", packed),
        standalone_markers.END,
    ]
    return {
        "cell_type": "code",
        "execution_count": None,
        "id": "hostwait-checker",
        "metadata": {
            "_kg_hide-input": True,  # Kaggle
            "cellView": "form",  # Colab
            "deletable": False,
            "editable": False,
            "jupyter": {"source_hidden": True},
        },
        "outputs": [],
        "source": "\n".join(source).splitlines(keepends=True),
    }


def _pack(files: Mapping[str, bytes]) -> str:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)  # No date, so that the output is reproducible.
            member.create_system = 3
            archive.writestr(member, files[name], zipfile.ZIP_DEFLATED, compresslevel=9)
    return base64.b64encode(buffer.getvalue()).decode()
