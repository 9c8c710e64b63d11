#!/bin/sh
# Gets NVIDIA's cuda.h from conda-forge into build-cuda/, where make looks last, on a machine that
# has no CUDA toolkit. With NO_INSTALL=1 it does nothing.
set -eu
cd "$(dirname "$0")/.."

[ -z "${NO_INSTALL:-}" ] && [ -z "$(MAKEFLAGS='' make -s print-cuda-include)" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "There is no cuda.h. Install the CUDA toolkit, or micromamba to have the header fetched." >&2
    exit 1
fi
echo "Fetching cuda.h, which is under NVIDIA's licence, into build-cuda/ with micromamba."
micromamba create -q -y -p "$PWD/build-cuda" --override-channels -c conda-forge --no-deps \
    'cuda-cudart-dev_linux-64=13'
