#!/bin/bash
# run.sh BUILD SECONDS NAME... runs those fuzzers at the same time, and says how far each came.
# BUILD/fuzz/NAME keeps the log, what has been learnt, and any input that found a fault.
set -u
build=$1 seconds=$2
shift 2

fuzz() {
    local name=$1 folder=$build/fuzz/$1 longest=1024 status runs
    local TIMEFORMAT='%0R s, %0U s user, %0S s system'

    [ "$name" = idl ] && longest=4096
    mkdir -p "$folder/corpus"
    python3 tests/fuzz/seeds.py "$name" "$folder" || return 1
    {
        time nice "$build/tests/fuzz/${name}_fuzz" -max_total_time="$seconds" -timeout=60 \
            -max_len=$longest -len_control=10 -entropic=0 \
            -dict="$folder/dictionary" -artifact_prefix="$folder/" \
            -print_final_stats=1 "$folder/corpus" "$folder/seeds" \
            >"$folder/log" 2>&1
    } 2>"$folder/time"
    status=$?
    runs=$(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log")
    if [ $status -ne 0 ]; then
        echo "FAIL  $name after ${runs:-0} inputs in $(<"$folder/time"); see $folder/log"
        return 1
    fi
    echo "ok    $name: $runs inputs in $(<"$folder/time")"
}

export ASAN_OPTIONS=${ASAN_OPTIONS:-quarantine_size_mb=32}
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
fuzzers=() failed=0
for name in "$@"; do
    fuzz "$name" &
    fuzzers+=($!)
done
for fuzzer in "${fuzzers[@]}"; do
    wait "$fuzzer" || failed=1
done
exit $failed
