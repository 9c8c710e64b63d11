#!/bin/sh
# usage: check-corpus.sh BUILD DIR
#
# Takes each .proto file below DIR through shuntc on its own, compiles the result as C11, GNU C and
# C++17 with warnings as errors, after the common libc headers, and links it. Where protoc accepts
# the file too, their descriptors must agree. Files below a folder named `refuse` must be refused.
# A file's include path is DIR, or the folder of its case below `accept` or `refuse`.
set -u

build=$1
corpus=${2%/}
here=$(dirname "$0")
cc=${CC:-cc}
cxx=${CXX:-c++}
flags="-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -I$here/../../runtime/include"
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

# $flags, $cc and $cxx are lists of words.
# shellcheck disable=SC2086
compile() {
    for source; do
        $cc -std=c11 $flags -I"$work/out" -include "$here/libc.h" -fsyntax-only "$source" &&
            $cxx -std=c++17 $flags -I"$work/out" -include "$here/libc.h" -fsyntax-only -xc++ \
                "$source" || return 1
    done
    echo 'int main(void) { return 0; }' >"$work/main.c"
    $cc -std=gnu11 -D_GNU_SOURCE $flags -I"$work/out" -include "$here/libc.h" "$work/main.c" "$@" \
        ${CORPUS_LIBS:-} -pthread -o "$work/program"
}

# A descriptor set as text, without its options.
describe() {
    protoc --decode=google.protobuf.FileDescriptorSet google/protobuf/descriptor.proto <"$1" |
        awk '/^ *options \{$/ && !end { end = $0; sub(/options \{/, "}", end); next }
             end { if ($0 == end) end = ""; next } { print }'
}

agrees_with_protoc() {
    protoc -I "$1" -I "$here/../../idl" -o "$work/theirs" "$2" 2>/dev/null || return 0
    "$build/bin/shuntc" -I "$1" --descriptor-set-out "$work/ours" "$2" || return 1
    describe "$work/theirs" >"$work/theirs.txt"
    describe "$work/ours" | diff "$work/theirs.txt" -
}

accepts() {
    root=$1
    file=$2
    "$build/bin/shuntc" -I "$root" -o "$work/out" --with-imports "$file" || return 1
    find "$work/out" -name '*.shunt.c' >"$work/sources"
    set --
    while IFS= read -r source; do
        set -- "$@" "$source"
    done <"$work/sources"
    compile "$@" && agrees_with_protoc "$root" "$file"
}

refuses() {
    "$build/bin/shuntc" -I "$1" -o "$work/out" "$2" 2>"$work/errors"
    [ $? = 1 ] && [ ! -e "$work/out" ] && grep -q ':[0-9]*:[0-9]*: error: ' "$work/errors"
}

passed=0
failed=0
find "$corpus" -name '*.proto' | sort >"$work/files"
while IFS= read -r path; do
    folder=$(echo "$path" | sed -nE 's,^((.*/)?(accept|refuse)/[^/]+)/.*,\1,p')
    case /$folder in
    */refuse/*) check=refuses ;;
    *) check=accepts ;;
    esac
    rm -rf "$work/out"
    if "$check" "${folder:-$corpus}" "$path" </dev/null; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED: $path"
    fi
done <"$work/files"
echo "$corpus: $passed files passed, $failed failed"
[ "$failed" = 0 ] && [ "$passed" != 0 ]
