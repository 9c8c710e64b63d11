#!/bin/bash
# guest.sh BUILD COMMAND...: runs the command as root in the checkout, in a guest with Soft-RoCE,
# and exits with its status. The host's files are there, read-only, and so are SHUNT_* settings.
#
#   d0  10.77.0.1/24  fd77::1/64  rxe0
#   d1  10.78.0.1/24  fd78::1/64  rxe1
set -eu
# shellcheck source=tests/rdma/rig/qemu.sh
. "$(dirname "$0")/qemu.sh"

[ $# -ge 2 ] || fail "usage: guest.sh BUILD COMMAND..."
prepare "$1"
shift
write_command guest "$@"
boot guest
follow guest
