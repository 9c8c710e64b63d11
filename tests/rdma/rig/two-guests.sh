#!/bin/bash
# two-guests.sh BUILD SERVER_COMMAND CLIENT_COMMAND: runs each shell command in a guest of its own,
# and exits with the client's status. The client's command starts just after the server's, so it
# must wait for the listener. The server's output is shown on failure, or with RIG_VERBOSE=1.
#
#   fabric  10.77.0.N/24  fd77::N/64  rxe0      N is 1 on the server and 2 on the client
#   mgmt    10.99.0.N/24  fd99::N/64
set -eu
# shellcheck source=tests/rdma/rig/qemu.sh
. "$(dirname "$0")/qemu.sh"

# boot_linked ROLE HOST_NUMBER FABRIC_SOCKET MANAGEMENT_SOCKET
boot_linked() {
    boot "$1" \
        -netdev "socket,id=fabric,$3" -netdev "socket,id=mgmt,$4" \
        -device "virtio-net-pci,netdev=fabric,romfile=,mac=52:54:00:77:00:0$2" \
        -device "virtio-net-pci,netdev=mgmt,romfile=,mac=52:54:00:99:00:0$2"
}

# The ports that the kernel gave the server's QEMU, in the order that it opened them.
server_ports() {
    ss -Hltnp | sed -nE "s/.* 127\.0\.0\.1:([0-9]+) .*pid=${qemu_of[server]},fd=([0-9]+).*/\2 \1/p" |
        sort -n | cut -d ' ' -f 2
}

[ $# -eq 3 ] || fail "usage: two-guests.sh BUILD SERVER_COMMAND CLIENT_COMMAND"
PATH=$PATH:/usr/sbin:/sbin
prepare "$1"
write_command server bash -c "$2"
write_command client bash -c "$3"

boot_linked server 1 listen=127.0.0.1:0 listen=127.0.0.1:0
until mapfile -t ports < <(server_ports) && [ "${#ports[@]}" -eq 2 ]; do
    check_boots
    [ "$SECONDS" -lt "$boot_limit" ] || fail "ss does not show the ports of the server's QEMU."
    sleep 0.1
done
boot_linked client 2 "connect=127.0.0.1:${ports[0]}" "connect=127.0.0.1:${ports[1]}"

status=0
follow client || status=$?
if [ "$status" -ne 0 ] || [ -n "${RIG_VERBOSE:-}" ]; then
    sed 's/^/server: /' "$run/server.output" >&2
fi
exit "$status"
