#!/bin/sh
# fetch-ucx.sh FOLDER: installs conda-forge's UCX there, which is newer than a distribution's.
# Without micromamba it says so and does nothing.
set -eu

[ ! -x "$1/bin/ucx_perftest" ] && [ -z "${NO_INSTALL:-}" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "There is no micromamba to get UCX 1.22 with, so the one on PATH is used."
elif ! micromamba create --quiet --yes --prefix "$1" --channel conda-forge 'ucx=1.22' >/dev/null; then
    echo "conda-forge gave no UCX 1.22, so the one on PATH is used."
fi
