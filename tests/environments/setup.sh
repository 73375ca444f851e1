#!/usr/bin/env bash
# Usage: setup.sh lowest|newest FOLDER
# Makes FOLDER an environment with the lowest versions that pyproject.toml allows, or with the newest of everything.
set -euo pipefail
cd "$(dirname "$0")/../.."
prefix=$2

case $1 in
lowest)
    python=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
    extras=hub,m4a,mandarin,onnx,s3,transcribe,vits,voice,wandb
    options=(--resolution lowest-direct)
    ;;
newest)
    python=3.15
    extras=hub,m4a,s3,transcribe,voice,wandb # onnxruntime and OpenCC have no wheels for this Python.
    options=(--upgrade)
    ;;
esac

[ -x "$prefix/bin/uv" ] || micromamba create --quiet --yes --prefix "$prefix" -c conda-forge "python=$python" uv
pip() { "$prefix/bin/uv" pip "$1" --quiet --python "$prefix/bin/python" "${@:2}"; }
pip install --only-binary :all: "${options[@]}" -r pyproject.toml --extra "$extras"
# The tests' own tools must raise no floor. They may hold the newest back, as librosa does NumPy.
if [ "$1" = lowest ]; then pip freeze | grep ==; fi >"$prefix/constraints.txt"
pip install --only-binary :all: -c "$prefix/constraints.txt" pytest hypothesis librosa onnx playwright pyloudnorm
pip install --no-deps --editable .
"$prefix/bin/python" --version
pip freeze | grep == | paste -s -d ' '
