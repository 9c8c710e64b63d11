#!/bin/bash
# abi.sh check|record NAME:LIBRARY...: compares each library with abi/NAME.abi, or writes that.
set -eu -o pipefail

action=$1
shift
current=$(mktemp)
trap 'rm -f "$current"' EXIT

describe() {
    readelf -S "$1" | grep -c '\.debug_info' >/dev/null || {
        echo "$1 has no debug information; build it with -g" >&2
        exit 1
    }
    abidw --headers-dir runtime/include/shunt --drop-private-types --exported-interfaces-only \
        --drop-undefined-syms --no-corpus-path --no-comp-dir-path --no-elf-needed --short-locs \
        --no-parameter-names --type-id-style hash "$1"
}

for subject; do
    record=abi/${subject%%:*}.abi
    describe "${subject#*:}" >"$current"
    if [ "$action" = record ]; then
        cp "$current" "$record"
        chmod 644 "$record"
    elif ! abidiff --no-added-syms --leaf-changes-only --suppressions abi/growing.abignore \
        "$record" "$current"; then
        echo "FAIL  programs built against $record would break" >&2
        exit 1
    fi
done
