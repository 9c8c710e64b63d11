#!/bin/bash
# on-verbs.sh BUILD [PROGRAM[:TEST]...]: runs tests on the ofi lane, in a guest of the RDMA rig. No
# provider is named, so the plugin has to find verbs. An endpoint takes an emulated machine seconds
# to open, so by default only a few tests run.
set -u

build=$1
shift
[ $# -gt 0 ] || set -- ofi/ofi_test:their_provider conformance/bulk_test:two_ends_segment \
    conformance/calls_test:a_server_that_dies conformance/bulk_channel_test:a_drain_lets

# libfabric would read all of this twice in each process, to look for dma-buf support.
[ -z "${RDMA_RIG:-}" ] || mount --bind /dev/null /proc/kallsyms
unset SHUNT_OFI_PROVIDER SHUNT_OFI_DOMAIN
export CONFORMANCE_LANES=ofi CONFORMANCE_FORK_SERVER=1 FI_UNIVERSE_SIZE=16
export SHUNT_CONNECT_TIMEOUT=60s SHUNT_HANDSHAKE_TIMEOUT=60s

folder=$(mktemp -d) || exit 1
trap 'rm -rf "$folder"' EXIT
for each; do
    IFS=: read -r program name <<<"$each"
    wrapper=$folder/${each//\//-}
    printf '#!/bin/sh\nexec "%s" %s\n' "$build/tests/$program" "$name" >"$wrapper"
    chmod +x "$wrapper"
done
TEST_JOBS=1 tests/run.sh "$folder"/*
