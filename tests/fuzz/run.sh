#!/bin/bash
# run.sh BUILD SECONDS NAME... runs those fuzzers side by side, until each has had that much CPU time.
# BUILD/fuzz/NAME keeps the last log, what has been learnt, and any input that found a fault.
set -u
build=$1 seconds=$2
shift 2

# A fresh process every few minutes bounds the memory that the tool's refusals leave behind.
part_seconds=300

# run_part NAME FOLDER SECONDS writes its log, and its seconds of CPU as a sum, into the folder.
run_part() {
    local name=$1 folder=$2 longest=1024
    local TIMEFORMAT='%0U + %0S'

    case $name in
    idl | descriptor) longest=4096 ;;
    esac
    {
        time nice "$build/tests/fuzz/${name}_fuzz" -max_total_time="$3" -timeout=60 \
            -max_len=$longest -len_control=10 -entropic=0 \
            -dict="$folder/dictionary" -artifact_prefix="$folder/" \
            -print_final_stats=1 "$folder/corpus" "$folder/seeds" \
            >"$folder/log" 2>&1
    } 2>"$folder/time"
}

fuzz() {
    local name=$1 folder=$build/fuzz/$1 used=0 inputs=0 left status runs

    mkdir -p "$folder/corpus"
    python3 tests/fuzz/seeds.py "$name" "$folder" || return 1
    while left=$((seconds - used)) && [ "$left" -gt 0 ]; do
        run_part "$name" "$folder" $((left < part_seconds ? left : part_seconds))
        status=$?
        runs=$(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log")
        inputs=$((inputs + ${runs:-0})) used=$((used + $(<"$folder/time")))
        if [ $status -ne 0 ]; then
            echo "FAIL  $name after $inputs inputs in $used s of CPU; see $folder/log"
            return 1
        fi
    done
    echo "ok    $name: $inputs inputs in $used s of CPU"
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
