#!/bin/bash
# Runs tests between a client and a server that may be of different versions.
#
#   mix.sh BUILD examples CLIENT SERVER [BULK_TEST]     the release's own tests of its examples
#   mix.sh BUILD pair CLIENT SERVER VARIANT [TEST]      client.c against server.c
#   mix.sh BUILD tool CLIENT SERVER                     the shunt tool against server.c
#
# CLIENT and SERVER are each one of these:
#   released     the release's binary, with the release's library and plugins
#   upgraded     that binary, with this tree's library and plugins
#   old-plugins  that binary, with this tree's library and the release's plugins; for both or neither
#   current      the same source, built with this tree's shuntc, headers and library
#
# The dynamic linker logs what each process loads, and the run fails unless that is what these say.
set -u -o pipefail
shopt -s nullglob
# shellcheck source=tests/steps.sh
. "$(dirname "$0")/../steps.sh"

build=$(realpath "$1")
kind=$2
declare -A version=([client]=$3 [server]=$4)
label="$kind, $3 to $4"
shift 4

old=$build/released/tree/build
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT

library_folder() {
    if [ "$1" = released ]; then echo "$old/lib"; else echo "$build/lib"; fi
}

plugin_folder() {
    if [[ $1 =~ ^(released|old-plugins)$ ]]; then echo "$old/lib/shunt"; else echo "$build/lib/shunt"; fi
}

# The outside plugin is the release's binary, unless both ends are current.
outside_plugin_folder() {
    if [ "${version[client]} ${version[server]}" = "current current" ]; then
        echo "$build/released/recompiled/plugin"
    else
        echo "$build/released/tree/examples/plugin"
    fi
}

role_of() {
    if [[ $1 =~ /(server|daemon)$ ]]; then echo server; else echo client; fi
}

# place PROGRAM: links it into the work folder, in its role's version. The release's binaries look
# for their library in ../../lib, so an upgraded one is a copy that finds this tree's there.
place() {
    local root
    case ${version[$(role_of "$1")]} in
    released) root=$old ;;
    current) root=$build/released/recompiled ;;
    *)
        root=$work/upgraded
        install -D "$old/$1" "$root/$1"
        ln -sfn "$build/lib" "$root/lib"
        ;;
    esac
    mkdir -p "$work/${1%/*}"
    ln -s "$root/$1" "$work/$1"
}

skip() {
    echo "      skipped: $1"
    echo "skip  $2"
}

# ---- The kinds of run ----

examples() {
    local program name tests=$old/tests/programs
    for program in "$old"/examples/*/*; do
        place "${program#"$old"/}"
    done
    ln -s "$build/tests/gpu/standin" "$work/standin"
    cd "$work" || return
    # These leave out the test that writes a gigabyte, and the one that stops a server amid a read,
    # which can hang on the release's library.
    for name in ${1:-objstore_puts objstore_never kvcache}; do
        "$tests/bulk_examples_test" "$name" || return
    done
    [ $# -gt 0 ] || "$tests/examples_test"
}

pair() {
    if [[ $1 = ofi* ]] && [ ! -e "$build/lib/shunt/libshunt-ofi.so" ]; then
        skip "the ofi plugin was not built" "every test[ofi]"
        return
    fi
    place tests/released/client
    place tests/released/server
    cd "$work/tests/released" &&
        PAIR_VARIANT=$1 SHUNT_OFI_PROVIDER=tcp FI_OFI_RXM_MSG_RX_SIZE=128 ./client "${@:2}"
}

# shellcheck disable=SC2317 # run_steps calls these
tool() {
    local shunt=$build/bin/shunt address server
    [ "${version[client]}" = current ] || shunt=$old/bin/shunt

    ping_takes_shm() { "$shunt" ping -c 1 -v "$address" | grep 'lane shm: chosen'; }
    health_is_serving() { "$shunt" health "$address" pair.Pair; }
    list_has_the_methods() { "$shunt" list "$address" pair.Pair | grep Exchange; }
    call_reads_and_writes_bulk() {
        local data
        data=$("$shunt" call "$address" pair.Pair/Get '{"shape": {"valueSize": 200000, "valueCount": 1}}')
        [ "${#data}" -gt 200000 ]
        "$shunt" call "$address" pair.Pair/Upload <<<"$data" | grep -E '"count": ?1\b'
    }
    call_exits_with_the_status() {
        local status=0
        "$shunt" call "$address" pair.Pair/Mirror '{"status": 5}' || status=$?
        [ "$status" -eq 69 ]
    }
    stats_count_the_calls() {
        "$shunt" stats "$address" | grep pair.Pair/Get
        "$shunt" stats --prometheus "$address" | grep -E 'calls.*Get.* 1$'
    }

    place tests/released/server
    exec {output}< <(exec "$work/tests/released/server" 127.0.0.1:0)
    server=$!
    read -r -u "$output" address
    run_steps "$work/step" '' ping_takes_shm health_is_serving list_has_the_methods \
        call_reads_and_writes_bulk call_exits_with_the_status stats_count_the_calls
    kill "$server"
    wait "$server"
}

# ---- What was loaded ----

# Prints a program and a library of Shunt's that it loaded, for each such pair.
loaded() {
    awk 'FNR == 1 { program = ""; split("", early) }
         /calling init: .*\/libshunt[^\/]*$/ { if (program) print program, $NF; else early[$NF] }
         /initialize program: / { program = $NF; for (library in early) print program, library }' \
        /dev/null "$work"/linker.* | sort -u
}

expected_folder() {
    case $2 in
    */libshunt.so.0) library_folder "$1" ;;
    */libshunt-packets.so) outside_plugin_folder ;;
    *) plugin_folder "$1" ;;
    esac
}

check_loaded() {
    local program library role expected wrong=0 servers=0
    while read -r program library; do
        role=$(role_of "$program")
        expected=$(expected_folder "${version[$role]}" "$library")/${library##*/}
        [ "$role" = client ] || servers=$((servers + 1))
        if [ ! "$library" -ef "$expected" ]; then
            echo "      $program loaded $(realpath "$library"), not $expected"
            wrong=$((wrong + 1))
        fi
    done < <(loaded)
    if [ "$wrong" -eq 0 ] && [ "$servers" -gt 0 ]; then
        echo "ok    each_end_loaded_its_version"
    else
        echo "FAIL  each_end_loaded_its_version"
    fi
}

run() {
    local status
    (
        SHUNT_PLUGIN_PATH=$(outside_plugin_folder)
        if [ "${version[client]}" = old-plugins ]; then
            SHUNT_PLUGIN_PATH+=:$old/lib/shunt
            export SHUNT_LOG=error # or each process warns that it cannot reload its credentials
        fi
        export SHUNT_PLUGIN_PATH LD_DEBUG=files LD_DEBUG_OUTPUT=$work/linker
        "$kind" "$@"
    ) 2>&1 | tee "$work/output"
    status=$?
    if [ "$status" -ne 0 ] && ! grep -q '^FAIL' "$work/output"; then
        echo "FAIL  it ended with status $status"
    fi
    if grep -qE '^(ok|FAIL)' "$work/output"; then
        check_loaded
    fi
}

run "$@" | awk -v label="$label" '
    /[0-9]+ passed, [0-9]+ failed, [0-9]+ skipped$/ { next }
    /^(ok|FAIL|skip) / { count[$1]++; $0 = substr($0, 1, 6) label ": " substr($0, 7) }
    { print }
    END {
        printf "released: %d passed, %d failed, %d skipped\n", count["ok"], count["FAIL"], count["skip"]
        exit count["FAIL"] > 0
    }'
