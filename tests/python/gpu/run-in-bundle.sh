#!/bin/bash
# Runs gpu_tensors_test in the GPU bundle, with the Python that PYTHON names or else with python3.
set -u
folder=$(dirname "$(readlink -f "$0")")/../../python
python=${PYTHON:-python3}
export PYTHONPATH=$folder PYTHONDONTWRITEBYTECODE=1

if ! "$python" -c 'import ctypes, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "skip  GPU tensors: $python is missing, or older than 3.11; name another in PYTHON"
    echo "gpu_tensors_test: 0 passed, 0 failed, 1 skipped"
    exit 0
fi
if ! "$python" -c 'import google.protobuf.internal.builder' 2>/dev/null; then
    export PYTHONPATH=$folder:$folder/spare PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python
fi
exec "$python" "$folder/gpu_tensors_test.py" "$@"
