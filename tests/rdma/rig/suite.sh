#!/bin/bash
# suite.sh BUILD CONFORMANCE_TESTS GUEST_TESTS PAIR_TESTS: what `make test-rdma` runs, and with
# RIG_FULL=1 `make test-rdma-all`. Each list of programs is one argument, and may be empty.
#
# TESTS says that the lists were chosen, so nothing is added to them or left out. ON names the
# devices of stage.sh to run every program on. TEST_JOBS stages run side by side: by default one for
# each core, up to 4. USE_RIG=1 boots the guests even beside a real device, as ON and RIG_FULL do.
set -u -o pipefail

rig=$(dirname "$0")
build=$1
read -ra conformance_tests <<<"$2"
read -ra guest_tests <<<"$3"
read -ra pair_tests <<<"$4"
all_devices='rxe siw mlx5 irdma bnxt_re'
stages=()

# These take long on an emulated processor, and little in them depends on the lane.
slow_programs='allocator_test|bulk_defaults_test|context_test|handler_threads_test|handlers_test'
slow_programs+='|load_test|retain_test|run_ahead_test|server_test|shared_channel_test'
slow_programs+='|shared_limits_test|shim_test|standard_streams_test|tls_test'

# Every test of these shapes or counts RoCE's packets, or needs the shim.
roce_programs='ceilings_test|fabric_pair_test|rails_test'

# What a short run has on the other devices: messages, each way of bulk, and failures.
selection=(calls_test:sizes_around calls_test:dies_mid_call channel_test:reconnects_and_reports
    streams_test:stops_reading bulk_test:two_ends_segment bulk_test:which_way_it_came
    bulk_reads_test:many_reads bulk_channel_test:a_ticket_is_void
    bulk_interruptions_test:a_cancel_may_come)

# add_stage DEVICE RIG PROGRAM...
add_stage() {
    stages+=("$rig/stage.sh $build $*")
}

# A guest takes several of these programs, since they leave it as it was.
add_conformance() {
    local device=$1 first
    shift
    for ((first = 1; first <= $#; first += 6)); do
        add_stage "$device" one "${@:first:6}"
    done
}

# fits DEVICE PROGRAM. One that is linked with the shim chooses its own profiles, and is for
# Soft-RoCE alone unless it asks which provider it is on.
fits() {
    local source=tests/rdma/${2##*/}.c
    if [[ $2 == *_iwarp_* ]]; then
        [ "$1" = siw ]
    elif [[ $1 = siw && $2 =~ /($roce_programs)$ ]]; then
        false
    elif grep -qF '"rdma/shim/shim.h"' "$source"; then
        [ "$1" = rxe ] || { [ "$1" = siw ] && grep -qF '"rdma/provider.h"' "$source"; }
    fi
}

# add_plugin_tests DEVICE PATTERN
add_plugin_tests() {
    local program
    for program in "${pair_tests[@]}"; do
        ! { [[ $program =~ $2 ]] && fits "$1" "$program"; } || add_stage "$1" two "$program"
    done
    for program in "${guest_tests[@]}"; do
        ! { [[ $program =~ $2 ]] && fits "$1" "$program"; } || add_stage "$1" one "$program"
    done
}

add_everything_on() {
    local device
    for device; do
        add_conformance "$device" "${conformance_tests[@]}"
        add_plugin_tests "$device" .
    done
}

add_ofi() {
    [ ! -e "$build/lib/shunt/libshunt-ofi.so" ] || add_stage rxe ofi
}

without_slow_programs() {
    printf '%s\n' "$@" | grep -vE "/($slow_programs)$"
}

plan_short_run() {
    local device
    add_ofi
    mapfile -t conformance_tests < <(without_slow_programs "${conformance_tests[@]}")
    mapfile -t guest_tests < <(without_slow_programs "${guest_tests[@]}")
    add_everything_on rxe
    add_plugin_tests siw _iwarp_
    for device in ${all_devices#rxe}; do
        add_stage "$device" one "${selection[@]/#/$build/tests/conformance/}"
    done
}

# shellcheck disable=SC2086  # the devices are words
plan() {
    if [ -n "${ON:-}" ]; then
        add_everything_on $ON
    elif [ -n "${RIG_FULL:-}" ]; then
        add_everything_on $all_devices
        [ -n "${TESTS:-}" ] || { add_ofi && add_stage rxe two tests/rdma/nic-check.sh; }
    elif [ -n "${TESTS:-}" ]; then
        add_everything_on rxe
        add_plugin_tests siw _iwarp_
    else
        plan_short_run
    fi
}

# Prints the first IP address on an active RDMA port, as it goes in a Shunt address. InfiniBand
# without IPoIB has none, and its connections begin on loopback.
rdma_address() {
    scripts/nic-check/ports.sh | awk -F '\t' '
        $3 == "ACTIVE" && $10 && !found++ { sub("/.*", "", $10); print($10 ~ /:/ ? "[" $10 "]" : $10) }
        $3 == "ACTIVE" && $4 == "InfiniBand" { has_infiniband = 1 }
        END { if (!found && has_infiniband) print "127.0.0.1" }'
}

address=$(rdma_address)
if [ -n "$address" ] && [ -z "${USE_RIG:-}${ON:-}${RIG_FULL:-}" ]; then
    echo "Running the conformance suite on this machine's RDMA device, at $address."
    echo "USE_RIG=1 runs it in QEMU instead, along with the tests that need guests."
    exec env -u RDMA_RIG CONFORMANCE_LANES=rdma CONFORMANCE_HOST="$address" \
        tests/run.sh "${conformance_tests[@]}"
fi

for device in ${ON:-}; do
    [[ " $all_devices " == *" $device "* ]] ||
        { echo "ON names $device, and the devices are: $all_devices." >&2 && exit 2; }
done
plan
"$rig/image.sh" "$build" >/dev/null || exit 1
echo "Running ${#stages[@]} stages on software devices in QEMU guests, not on RDMA hardware."
cores=$(nproc)
TEST_JOBS=${TEST_JOBS:-$((cores < 4 ? cores : 4))} exec tests/run.sh "${stages[@]}"
