# shellcheck shell=bash
# For a test that is a script: each of its steps is a function, which fails at its first bad command.

# run_steps SCRATCH_FILE PREFIX STEP...: PREFIX goes before the totals. Call it outside any condition,
# where -e would do nothing.
run_steps() {
    local output=$1 totals_prefix=$2 passed=0 failed=0 step status
    for step in "${@:3}"; do
        (set -e && "$step") >"$output" 2>&1
        status=$?
        if [ "$status" -eq 0 ]; then
            echo "ok    $step"
            passed=$((passed + 1))
        else
            grep -vE '^(ok|  [A-Z]+ +build)' "$output" | tail -n 40 | sed 's/^/      /'
            echo "FAIL  $step"
            failed=$((failed + 1))
        fi
    done
    echo "$totals_prefix$passed passed, $failed failed, 0 skipped"
    [ "$failed" -eq 0 ]
}
