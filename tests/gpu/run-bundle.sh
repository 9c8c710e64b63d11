#!/bin/bash
# Runs Shunt's GPU tests and benchmark on this machine's CUDA driver: ./run [tests|bench]
set -u
here=$(dirname "$(readlink -f "$0")")
what=${1:-all}
status=0

case $what in
all | tests | bench) ;;
*) echo "usage: $0 [tests|bench]" >&2 && exit 2 ;;
esac

driver=$(ldd "$here/tests/gpu/gpu-bench" | sed -n 's/^\s*libcuda\.so\.1 => \(\/.*\) (.*/\1/p')
if [ -z "$driver" ]; then
    echo "There is no libcuda.so.1 here. Install NVIDIA's driver, or name its folder in" \
        "LD_LIBRARY_PATH." >&2
    exit 1
fi
echo "The driver is $driver."
if grep -q standin_calls "$driver"; then
    echo "That is the stand-in: nothing below runs on a GPU."
elif command -v nvidia-smi >/dev/null; then
    nvidia-smi --query-gpu=index,name,driver_version --format=csv,noheader
fi

[ "$what" = bench ] || "$here/tests/run.sh" "$here"/tests/gpu/*_test || status=1
[ "$what" = tests ] || "$here/tests/gpu/gpu-bench" || status=1
exit $status
