#!/bin/bash
# abi.sh check|record VERSION NAME:LIBRARY...: compares each library with abi/RELEASE/NAME.abi, for
# every release. `record` leaves VERSION out of that, and then writes its records.
set -eu -o pipefail

action=$1
version=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "FAIL  $*" >&2
    exit 1
}

# libabigail goes by a header's base name, and so takes the insides of these for public.
hide_handles() {
    local handles='arena|call|channel|connection|map_index|metadata|request|retained|schema|server'
    handles+='|stats|timer|worker'
    sed -E "/<class-decl name='shunt_($handles)' size-in-bits/,/<\/class-decl>/ {
        /<class-decl /!d
        s/ size-in-bits.*( id='[0-9a-f]+')>/ is-struct='yes' is-declaration-only='yes'\1\/>/
    }"
}

# describe LIBRARY HEADERS
describe() {
    readelf -S "$1" | grep -c '\.debug_info' >/dev/null ||
        fail "$1 has no debug information; build it with -g"
    abidw --headers-dir "$2" --drop-private-types --exported-interfaces-only \
        --drop-undefined-syms --no-corpus-path --no-comp-dir-path --no-elf-needed --short-locs \
        --no-parameter-names --type-id-style hash "$1" | hide_handles >"$work/current"
}

is_compatible_with() {
    awk -f abi/forgive-growth.awk "$1" "$work/current" >"$work/forgiven" &&
        abidiff --no-added-syms --leaf-changes-only "$1" "$work/forgiven"
}

# Describes the plugin interface as it would be after the sed script.
describe_edited() {
    rm -rf "$work/include"
    cp -r runtime/include "$work/include"
    sed -i "$1" "$work/include/shunt/transport.h"
    ! diff -rq runtime/include "$work/include" >/dev/null || fail "'$1' changes nothing"
    "${CC:-cc}" -g -shared -fPIC -I"$work/include" abi/plugin_interface.c -o "$work/edited.so"
    describe "$work/edited.so" "$work/include/shunt"
}

check_the_check() {
    local record=abi/0.1.0/plugin-interface.abi
    describe_edited 's/^} shunt_transport;/void *later;\n&/'
    is_compatible_with "$record" >/dev/null || fail "the check refuses a member added at the end"
    for edit in '/shunt_bulk_ops \*bulk;/{h;d};/shunt_memory_ops \*memory;/G' \
        's/(\*describe)(shunt_host \*host, /(*describe)(/' 's/uint32_t pid;/uint16_t pid;/'; do
        describe_edited "$edit"
        ! is_compatible_with "$record" >/dev/null || fail "the check misses '$edit'"
    done
}

mkdir "$work/records"
for subject; do
    name=${subject%%:*}.abi
    describe "${subject#*:}" runtime/include/shunt
    cp "$work/current" "$work/records/$name"
    for record in abi/*/"$name"; do
        [ "$action $record" != "record abi/$version/$name" ] || continue
        is_compatible_with "$record" || fail "programs built against $record would break"
    done
done
check_the_check
if [ "$action" = record ]; then
    install -D -m 644 -t "abi/$version" "$work"/records/*
fi
