#!/bin/bash
# run.sh CC: plants each kind of violation in a small tree, and checks that check_layers.py names it.
set -u
compiler=$1 check=$PWD/scripts/check_layers.py
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
# shellcheck source=tests/steps.sh
. tests/steps.sh

# add FILE TEXT: writes a source file, and compiles it.
add() {
    mkdir -p "$(dirname "$1")" "$(dirname "obj/$1")"
    echo "$2" >"$1"
    [[ $1 != *.c ]] || "$compiler" -Iruntime -c "$1" -o "obj/${1%.c}.o"
}

enter_sound_tree() {
    cd "$(mktemp -d -p "$work")" || return
    add scripts/layers.txt $'runtime/low\nruntime/left runtime/right\n\ntransports/tcp'
    add runtime/low/low.h 'int low(void);'
    add runtime/low/low.c 'int low(void) { return 0; }'
    add runtime/left/left.h 'int left(void);'
    add runtime/left/left.c $'#include "low/low.h"\nint left(void) { return low(); }'
    add transports/tcp/tcp.c 'int tcp_transport;'
}

is_refused_with() {
    if "$check" . obj 2>faults; then
        return 1
    fi
    grep -F "$1" faults
}

a_sound_tree_passes() {
    enter_sound_tree
    "$check" . obj
}

an_include_may_not_point_up() {
    enter_sound_tree
    add runtime/low/up.h '#include "../left/left.h"'
    is_refused_with 'runtime/low/up.h includes ../left/left.h'
}

an_include_may_not_point_sideways() {
    enter_sound_tree
    add runtime/right/right.h '#include "left/left.h"'
    is_refused_with 'may not use runtime/left'
}

a_symbol_may_not_point_up() {
    enter_sound_tree
    add runtime/low/up.c 'int left(void); int up(void) { return left(); }'
    is_refused_with 'runtime/low/up.c needs left'
}

only_the_registry_names_a_transport() {
    enter_sound_tree
    add runtime/left/tcp.c 'extern int tcp_transport; int tcp(void) { return tcp_transport; }'
    is_refused_with 'runtime/left/tcp.c needs tcp_transport'
}

the_extension_sees_only_public_headers() {
    enter_sound_tree
    printf '\npython/core\n\nruntime/include/shunt\n' >>scripts/layers.txt
    add runtime/include/shunt/public.h ''
    add python/core/core.h '#include "../../runtime/include/shunt/public.h"'
    "$check" . obj
    add python/core/core.h '#include "low/low.h"'
    is_refused_with 'python/core/core.h includes low/low.h'
}

a_folder_must_be_listed() {
    enter_sound_tree
    add runtime/new/new.h ''
    is_refused_with 'runtime/new is not in'
}

a_folder_may_not_be_crowded() {
    enter_sound_tree
    touch runtime/low/{1..25}.h
    is_refused_with 'runtime/low has 27 files'
}

an_object_may_not_be_missing() {
    enter_sound_tree
    rm obj/runtime/low/low.o
    is_refused_with 'runtime/low/low.c has no object'
}

run_steps "$work/output" '' a_sound_tree_passes an_include_may_not_point_up \
    an_include_may_not_point_sideways a_symbol_may_not_point_up only_the_registry_names_a_transport \
    the_extension_sees_only_public_headers a_folder_must_be_listed a_folder_may_not_be_crowded \
    an_object_may_not_be_missing
