#!/bin/bash
# Runs test programs, TEST_JOBS at a time (by default three for each core, as most of them mostly
# wait), shows their output in order, and adds up their closing lines. A program's arguments may
# follow it, after spaces.
set -u -o pipefail

passed=0 failed=0 skipped=0
programs=("$@")
folder=$(mktemp -d) || exit 1
trap 'rm -rf "$folder"' EXIT

report() {
    local output=$folder/$1 status
    status=$(<"$output.status")
    sed -E 's/^([a-z_]+): ([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$/-- \1 (ok \2, FAIL \3, skip \4)/' "$output"
    if [[ $(tail -n 1 "$output") =~ ([0-9]+)\ passed,\ ([0-9]+)\ failed,\ ([0-9]+)\ skipped$ ]] &&
        { [ "$status" -eq 0 ] || [ "${BASH_REMATCH[2]}" -gt 0 ]; }; then
        passed=$((passed + BASH_REMATCH[1]))
        failed=$((failed + BASH_REMATCH[2]))
        skipped=$((skipped + BASH_REMATCH[3]))
    else
        echo "FAIL  ${programs[$1]} ended with status $status"
        failed=$((failed + 1))
    fi
}

# With job control, the programs do not inherit an ignored SIGINT. So it is passed on to them.
start() {
    local command=("${programs[$1]}")
    [ -e "${command[0]}" ] || read -ra command <<<"${command[0]}"
    set -m
    {
        "${command[@]}" >"$folder/$1" 2>&1 </dev/null
        echo $? >"$folder/$1.ending"
        mv "$folder/$1.ending" "$folder/$1.status"
    } &
    set +m
}

interrupt() {
    for job in $(jobs -p); do
        kill -INT -- "-$job" 2>/dev/null
    done
    exit 130
}
trap interrupt INT TERM HUP

started=0 reported=0
while [ "$reported" -lt $# ]; do
    if [ -e "$folder/$reported.status" ]; then
        report $((reported++))
    elif [ "$started" -lt $# ] && [ "$(jobs -pr | wc -l)" -lt "${TEST_JOBS:-$((3 * $(nproc)))}" ]; then
        start $((started++))
    elif ! wait -n && [ -z "$(jobs -pr)" ] && [ ! -e "$folder/$reported.status" ]; then
        echo 137 >"$folder/$reported.status" # its shell was killed
    fi
done

echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" -eq 0 ] && [ "$passed" -gt 0 ]
