#!/bin/bash
# Runs test programs one after another, and adds up their closing lines.
set -u -o pipefail

passed=0 failed=0 skipped=0
output=$(mktemp) || exit 1
trap 'rm -f "$output"' EXIT

for program in "$@"; do
    "$program" | tee "$output" | sed -E 's/^([a-z_]+): ([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$/-- \1 (ok \2, FAIL \3, skip \4)/'
    status=${PIPESTATUS[0]}
    if [[ $(tail -n 1 "$output") =~ ([0-9]+)\ passed,\ ([0-9]+)\ failed,\ ([0-9]+)\ skipped$ ]] &&
        { [ "$status" -eq 0 ] || [ "${BASH_REMATCH[2]}" -gt 0 ]; }; then
        passed=$((passed + BASH_REMATCH[1]))
        failed=$((failed + BASH_REMATCH[2]))
        skipped=$((skipped + BASH_REMATCH[3]))
    else
        echo "FAIL  $program ended with status $status"
        failed=$((failed + 1))
    fi
done

echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" -eq 0 ] && [ "$passed" -gt 0 ]
