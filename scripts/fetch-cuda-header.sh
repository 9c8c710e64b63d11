#!/bin/sh
# Gets NVIDIA's cuda.h from conda-forge into build-cuda/, where make looks last, on a machine that
# has no CUDA toolkit. It is under NVIDIA's licence, so only CI runs this unasked.
set -eu
cd "$(dirname "$0")/.."

[ -z "$(make -s print-cuda-include)" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "There is no cuda.h, and no micromamba to fetch it with." >&2
    exit 1
fi
micromamba create -q -y -p "$PWD/build-cuda" --override-channels -c conda-forge --no-deps \
    'cuda-cudart-dev_linux-64=13'
