#!/bin/bash
# The test of `make nic-check`, between two guests and over ssh. With "serve" this is the server.
# shellcheck disable=SC2317  # the tests are called by name
set -u -o pipefail

peer=10.99.0.1
keys=/run/rig/ssh
report=/tmp/report.txt
passed=0 failed=0

[ "${RDMA_RIG:-}" = two ] || { echo "This runs only in the guests of make test-rdma-all." && exit 1; }

# Root gets an empty home, so ssh and its server see nothing of the host's.
move_home() {
    mkdir -m 700 /tmp/home /tmp/home/.ssh
    echo root::0:0::/tmp/home:/bin/sh >/tmp/passwd
    mount --bind /tmp/passwd /etc/passwd
}

wait_for() {
    local tries
    for ((tries = 0; tries < 300; tries++)); do
        ! "$@" 2>/dev/null || return 0
        sleep 0.2
    done
    "$@"
}

serve() {
    dropbearkey -t ed25519 -f /tmp/host-key >/dev/null
    wait_for cp "$keys.pub" /tmp/home/.ssh/authorized_keys
    exec dropbear -F -E -s -r /tmp/host-key -p "$peer:22"
}

log_in() {
    ssh-keygen -q -t ed25519 -N '' -f /tmp/home/.ssh/id_ed25519
    cp /tmp/home/.ssh/id_ed25519.pub "$keys.new" && mv "$keys.new" "$keys.pub"
    wait_for ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new "$peer" true
}

# check STATUS ARGUMENT...
check() {
    local want=$1 status=0
    shift
    python3 -B scripts/nic-check/nic_check.py "$RIG_BUILD" --report "$report" --seconds 0.3 "$peer" "$@" \
        >/run/rig/output 2>&1 || status=$?
    [ "$status" -eq "$want" ] || { echo "      the status is $status, not $want" && false; }
}

says() {
    local pattern
    for pattern; do
        grep -qE "$pattern" "$report" || { echo "      no line matches $pattern" && return 1; }
    done
}

a_report_has_the_suite_and_the_figures_beside_perftests() {
    local number=' +[0-9]+\.[0-9]+'
    check 0 "$RIG_BUILD/tests/conformance/forwarding_test" &&
        says '^rxe0:1 +ACTIVE +Ethernet .* software .* fabric +1500 +10\.77\.0\.1/24' \
            '^rxe0:1 .* 10\.77\.0\.2/24' '^memlock, in KiB: [0-9]+' "^SOFTWARE DEVICE: rxe0:1 of $peer" \
            "^32($number){4}$" "^4096($number){4}$" "^8192 +shared +rdma_read($number){3}$" \
            'arrived intact, by rdma_read: [1-9]' '^rxe0:1 +[1-9][0-9]{6,} +[0-9]+$' \
            '^suite: [1-9][0-9]* passed, 0 failed' '^The check passed' &&
        sed 's/^/      /' "$report"
}

nothing_stays_on_the_peer() {
    ssh "$peer" '! ls -d /tmp/tmp.* 2>/dev/null && ! grep -xE "shunt-bench|ib_.*_(lat|bw)" /proc/*/comm'
}

a_launcher_that_is_missing_or_fails_is_named() {
    check 1 --launcher no-such-launcher && says 'there is no no-such-launcher on this host.*LAUNCHER=' &&
        check 1 --launcher 'ssh -p 23' && says 'ssh -p 23 .* failed .*Connection refused' &&
        check 1 --launcher 'ssh -n' && says 'does not pass its input on'
}

a_device_that_is_not_there_is_named() {
    check 1 --peer-device mlx5_0 && says "$peer has no active RDMA port named mlx5_0: rxe0:1 is ACTIVE"
}

without_perftest_shunts_figures_stand_alone_and_a_failed_suite_fails_the_check() {
    ssh "$peer" 'mount --bind /dev/null /usr/bin/ib_read_bw' && check 1 /bin/false &&
        says "^MISSING: .* on $peer, .*perftest" '^32 +[0-9.]+ +[0-9.]+ +- +-$' \
            '^FAILED: the suite: 0 passed, 1 failed' '^The check failed'
}

a_host_without_a_device_is_named() {
    ssh "$peer" '/usr/bin/rdma link delete rxe0' && check 1 && says "$peer has no RDMA device"
}

move_home
mount --bind /dev/null /proc/kallsyms # which libfabric would read, slowly, for `shunt info`
[ "${1:-}" != serve ] || serve
log_in || exit 1
for test in a_report_has_the_suite_and_the_figures_beside_perftests nothing_stays_on_the_peer \
    a_launcher_that_is_missing_or_fails_is_named a_device_that_is_not_there_is_named \
    without_perftest_shunts_figures_stand_alone_and_a_failed_suite_fails_the_check \
    a_host_without_a_device_is_named; do
    if "$test"; then
        echo "ok    $test"
        passed=$((passed + 1))
    else
        sed 's/^/      /' /run/rig/output
        echo "FAIL  $test"
        failed=$((failed + 1))
    fi
done
echo "nic_check: $passed passed, $failed failed, 0 skipped"
[ "$failed" -eq 0 ]
