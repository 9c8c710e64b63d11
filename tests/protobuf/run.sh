#!/bin/bash
# run.sh FOLDER TESTEE SHUNT: runs the conformance suite that was fetched into FOLDER. It fails unless
# the tests that fail are exactly those of expected-failures.txt.
set -eu -o pipefail

folder=$1
log=$folder/log
status=0

SHUNT_WAIT=sleep SHUNT_LOG=error "$folder/runner" --enforce_recommended --maximum_edition 2023 \
    --failure_list "$(dirname "$0")/expected-failures.txt" --output_dir "$folder" \
    "$2" "$3" >"$log" 2>&1 || status=$?
if [ "$status" -ne 0 ]; then
    cut -c 1-600 "$log" | tail -n 200
    echo "Protobuf's conformance suite failed; $log has all of its output."
    exit 1
fi

# The first suite is that of the binary format and JSON, in which only the four tests of the edition
# "UNSTABLE" may be skipped. The second is that of the text format, which Shunt does not read.
grep -m 1 SUITE "$log" | grep ' successes, 4 skipped' ||
    { echo "The wrong number of tests was skipped; see $log." && exit 1; }
