#!/usr/bin/env bash
# Gradescope runs this once, as root, when it builds the image.
set -euo pipefail
source=$(cd "$(dirname "$0")" && pwd)
root=$(dirname "$source")

# The base image's python3 is too old for hostwait, and Gradescope's harness needs it unchanged.
# uv fetches another Python if the image has none of this version.
if ! python3 -m pip --version; then
    apt-get update
    apt-get install --yes python3-pip
fi
python3 -m pip install --no-cache-dir --target "$root/uv" uv
UV_PYTHON_INSTALL_DIR="$root/python" "$root/uv/bin/uv" venv --no-project --no-cache \
    --python "$(cat "$source/python-version")" "$root/venv"
python="$root/venv/bin/python"
"$python" -m ensurepip

# PyPI's torch brings several GB of CUDA libraries, and the checks use the simulated GPU.
"$python" -m pip install --no-cache-dir --no-deps "$(grep '^torch==' "$source/requirements.txt")" \
    --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}"
"$python" -m pip install --no-cache-dir --requirement "$source/requirements.txt"

# A broken image should fail now, and not on a student's submission. This also creates the
# gradebook, which would otherwise add seconds to every run.
cd "$source/course"
PYTHONPATH="$source/package" "$python" -m hostwait release
"$python" -c "import torch"
