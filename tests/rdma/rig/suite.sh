#!/bin/bash
# suite.sh BUILD CONFORMANCE_TESTS GUEST_TESTS PAIR_TESTS: what `make test-rdma` runs. Each list of
# programs is one argument, and may be empty. USE_RIG=1 boots the guests even beside a real device.
set -u -o pipefail
PATH=$PATH:/usr/sbin:/sbin

rig=$(dirname "$0")
build=$1
read -ra conformance_tests <<<"$2"
read -ra guest_tests <<<"$3"
read -ra pair_tests <<<"$4"
passed=0 failed=0 skipped=0
output=$(mktemp) || exit 1
trap 'rm -f "$output"' EXIT

# stage NAME COMMAND...: runs a command that ends as tests/run.sh does, and adds up its totals.
stage() {
    local name=$1 totals='^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$' status
    shift
    "$@" | tee "$output" | sed -uE "s/$totals/== $name (ok \1, FAIL \2, skip \3)/"
    status=${PIPESTATUS[0]}
    if [[ $(tail -n 1 "$output") =~ $totals ]] && [ "$status" -le 1 ]; then
        passed=$((passed + BASH_REMATCH[1]))
        failed=$((failed + BASH_REMATCH[2]))
        skipped=$((skipped + BASH_REMATCH[3]))
    else
        echo "FAIL  $name ended with status $status"
        failed=$((failed + 1))
    fi
}

# The network interfaces of a port: those of its GIDs for RoCE, the adapter's own for IPoIB.
interfaces_of() {
    cat "$1"/gid_attrs/ndevs/* 2>/dev/null | sort -u
    ls "$1/../../device/net" 2>/dev/null
}

# Prints the first IP address on an active RDMA port, as it goes in a Shunt address.
rdma_address() {
    local port interface
    for port in /sys/class/infiniband/*/ports/*; do
        grep -qsw ACTIVE "$port/state" || continue
        for interface in $(interfaces_of "$port"); do
            ip -o address show dev "$interface" up scope global
        done
    done | awk 'NR == 1 { sub("/.*", "", $4); print($3 == "inet6" ? "[" $4 "]" : $4) }'
}

run_directly() {
    echo "Running the conformance suite on this machine's RDMA device, at $1."
    echo "USE_RIG=1 runs it in QEMU instead, along with the tests that need guests."
    stage "this machine" env -u RDMA_RIG CONFORMANCE_LANES=rdma CONFORMANCE_HOST="$1" \
        tests/run.sh "${conformance_tests[@]}"
}

run_in_guests() {
    local program
    echo "Running on Soft-RoCE in QEMU guests, not on RDMA hardware."
    [ "${#conformance_tests[@]}" -eq 0 ] ||
        stage conformance "$rig/guest.sh" "$build" env TEST_JOBS=1 tests/run.sh "${conformance_tests[@]}"
    [ -n "${TESTS:-}" ] || [ ! -e "$build/lib/shunt/libshunt-ofi.so" ] ||
        stage "ofi on verbs" "$rig/guest.sh" "$build" tests/ofi/on-verbs.sh "$build"
    for program in "${guest_tests[@]}"; do
        stage "one guest" "$rig/guest.sh" "$build" tests/run.sh "$program"
    done
    for program in "${pair_tests[@]}"; do
        stage "two guests" "$rig/two-guests.sh" "$build" "$program serve" "tests/run.sh $program"
    done
}

address=$(rdma_address)
if [ -n "$address" ] && [ -z "${USE_RIG:-}" ]; then
    run_directly "$address"
else
    run_in_guests
fi
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" -eq 0 ] && [ "$passed" -gt 0 ]
