#!/bin/sh
# fetch-torch.sh FOLDER: makes a Python there that has CPU PyTorch, from conda-forge. Without
# micromamba it installs Debian's older PyTorch for the system's Python, and leaves FOLDER alone.
set -eu

[ -z "${NO_INSTALL:-}" ] && [ ! -x "$1/bin/pytest" ] || exit 0
if command -v micromamba >/dev/null; then
    echo "Fetching PyTorch into $1, which takes about 2 GB."
    micromamba create --quiet --yes --prefix "$(realpath -m "$1")" --override-channels \
        --channel conda-forge python=3.14 pytorch-cpu numpy pytest grpcio protobuf >/dev/null
else
    "$(dirname "$0")/install-packages.sh" torch
fi
