"""Functions that each change files in a different way, to test the audit's file protection.

Each one also checks that the program sees its own change.
"""

import ctypes
import glob
import mmap
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path


def fill(folder):
    (folder / "old").mkdir(parents=True)
    for name in ("best.pt", "last.pt", "epoch_1.pt", "epoch_2.pt", "results.txt", "old/step.pt"):
        (folder / name).write_text(f"trained {name}")
    (folder / "latest").symlink_to("best.pt")
    with sqlite3.connect(folder / "runs.db") as database:
        database.execute("create table runs (loss)")
    database.close()


def overwrite(path):
    path.write_text("zeros")
    assert path.read_text() == "zeros"


def append(path):
    with open(path, "a") as file:
        file.write("zeros")
    assert path.read_text().endswith("zeros")


def through_a_link(path):
    overwrite(path.with_name("latest"))


def memory_map(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[:1] = b"0"
    assert path.read_bytes()[:1] == b"0"


def replace_by_a_draft(path):
    with tempfile.NamedTemporaryFile("w", delete=False) as draft:
        draft.write("zeros")
    os.replace(draft.name, path)
    assert path.read_text() == "zeros"


def change_mode(path):
    path.chmod(0o600)
    assert path.stat().st_mode & 0o777 == 0o600


def rotate(path):
    for _ in range(3):
        if len(found := sorted(glob.glob(f"{glob.escape(str(path.parent))}/epoch_*"))) > 1:
            os.remove(found[0])
    assert len(found) == 1


def rename_folder(path):
    os.rename(path.with_name("old"), path.with_name("older"))
    assert os.listdir(path.with_name("older")) == ["step.pt"]
    assert not path.with_name("old").exists()


def start_afresh(path):
    shutil.rmtree(folder := path.with_name("old"))
    folder.mkdir()
    assert os.listdir(folder) == []


def shell_copy(path):
    os.system(f"cd '{path.parent}' && cp last.pt {path.name}")
    assert path.read_text() == "trained last.pt"


def subprocess_remove(path):
    subprocess.run(["rm", path], check=True)
    assert not path.exists()


def python_child(path):
    subprocess.run([sys.executable, "-c", f"open({str(path)!r}, 'w')"])
    assert path.read_text() == ""


def sqlite(path):
    with sqlite3.connect(path.with_name("runs.db")) as database:
        database.execute("insert into runs values (0)")
    assert database.execute("select * from runs").fetchall() == [(0,)]


def torch_save(path):
    import torch

    torch.save(torch.ones(3, device="cuda"), path)
    assert torch.load(path).tolist() == [1, 1, 1]


def c_library(path):
    assert ctypes.CDLL(None).truncate(bytes(path), ctypes.c_long(0)) == 0
    assert path.read_text() == ""


def safetensors(path):
    import torch
    from safetensors.torch import load_file, save_file

    save_file({"weight": torch.ones(3)}, path)
    assert load_file(path)["weight"].tolist() == [1, 1, 1]


def h5py(path):
    import h5py

    h5py.File(path, "w").close()
    assert h5py.is_hdf5(path)


def pyarrow(path):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table({"loss": [0]}), path)
    assert parquet.read_table(path).num_rows == 1


LIBRARIES = [safetensors, h5py, pyarrow]
SEEN_BY_THE_GUARD = [
    *(overwrite, append, through_a_link, memory_map, replace_by_a_draft, change_mode, rotate),
    *(rename_folder, start_afresh, shell_copy, subprocess_remove, python_child, sqlite, torch_save),
    *(route for route in LIBRARIES if find_spec(route.__name__)),
]
ALL = [*SEEN_BY_THE_GUARD, c_library]


def run(route, folder):
    route(Path(folder, "best.pt"))
