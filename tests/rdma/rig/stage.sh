#!/bin/bash
# stage.sh BUILD DEVICE RIG PROGRAM[:TEST]...: runs test programs in fresh guests, and ends with a
# closing line for tests/run.sh. TEST is a part of a test's name.
#
#   DEVICE  rxe or siw, or a profile of the verbs shim, which is preloaded over rxe
#   RIG     one, for one guest; two, for a program that serves in a second guest; or ofi
set -u -o pipefail

rig=$(dirname "$0")
build=$1 device=$2 kind=$3
shift 3

export RIG_PROVIDER=rxe
launch=(env TEST_JOBS=1)
case $device in
rxe) title=Soft-RoCE ;;
siw) title=soft-iWARP RIG_PROVIDER=siw ;;
*)
    title="the verbs shim's $device profile, over Soft-RoCE"
    launch+=("VERBS_SHIM=$device" "LD_PRELOAD=$(realpath "$build/tests/rdma/libverbs-shim.so")")
    ;;
esac

run() {
    case $kind in
    one) "$rig/guest.sh" "$build" "${launch[@]}" tests/run.sh "${@/:/ }" ;;
    two) "$rig/two-guests.sh" "$build" "${launch[*]@Q} ${1%:*} serve" \
        "${launch[*]@Q} tests/run.sh '${1/:/ }'" ;;
    ofi) "$rig/guest.sh" "$build" tests/ofi/on-verbs.sh "$build" ;;
    esac
}

output=$(run "$@" 2>&1)
status=$?
totals='^[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$'
echo "== On $title, in $SECONDS s"
grep -vE "$totals" <<<"$output"
grep -E "$totals" <<<"$output" | sed 's/^/stage: /'
exit "$status"
