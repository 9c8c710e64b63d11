#!/bin/bash
# run.sh CONFORMANCE_TEST...: installs a fresh clone of the last commit, removes the clone, and uses
# what is left as others would. Those programs then try a plugin that was built against it.
# shellcheck disable=SC2317 # the steps are called by name
set -u -o pipefail
# shellcheck source=tests/steps.sh
. tests/steps.sh

checkout=$PWD
conformance_tests=("$@")
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
prefix=$work/prefix
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
unset MAKEFLAGS MAKELEVEL MFLAGS WERROR LD_LIBRARY_PATH SHUNT_PLUGIN_PATH

build() {
    make -s "-j$(nproc)" -C "$work/clone" CFLAGS=-O1 "$@"
}

# serve FOLDER ADDRESS: runs its server until the step ends.
serve() {
    : >"$1/log"
    timeout 60 "$1/server" "$2" >"$1/log" &
    # shellcheck disable=SC2064 # it is this job that is meant
    trap "kill $!" EXIT
    until grep -q listening "$1/log"; do
        kill -0 $!
        sleep 0.05
    done
}

# greets FOLDER: its server and client talk, through the tls plugin, which they must find by themselves.
greets() {
    local address=unix:$1/socket
    (umask 077 && openssl rand -hex 32 >"$1/key")
    export SHUNT_PSK_FILE=$1/key
    serve "$1" "$address"
    "$1/client" "$address" you | grep 'Hello, you!'
    "$prefix/bin/shunt" call "$address" hello.Greeter/Greet '{"name": "JSON"}' | grep 'Hello, JSON!'
}

a_fresh_clone_installs() {
    git clone -q "$checkout" "$work/clone"
    build installable
    build install PREFIX="$prefix"
    cp -r "$work/clone/examples" "$work/examples"
}

uninstall_takes_back_what_destdir_got() {
    build install PREFIX="$prefix" DESTDIR="$work/staged files"
    diff -r "$prefix" "$work/staged files$prefix"
    build uninstall PREFIX="$prefix" DESTDIR="$work/staged files"
    [ -z "$(find "$work/staged files" ! -type d)" ]
}

the_debs_hold_every_file_and_run() {
    build deb
    build install PREFIX=/usr LIBDIR="/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)" DESTDIR="$work/whole"
    for deb in "$work"/clone/build/deb/*.deb; do
        dpkg-deb -x "$deb" "$work/unpacked"
    done
    diff <(cd "$work/whole" && find . ! -type d | sort) \
        <(cd "$work/unpacked" && find . ! -type d ! -name copyright | sed 's/\.gz$//' | sort)
    dpkg-deb -f "$work"/clone/build/deb/shunt-plugin-rdma_*.deb Depends | grep libibverbs
    dpkg-deb -f "$work"/clone/build/deb/libshunt-dev_*.deb Depends | grep libprotobuf-dev
    dpkg-deb -f "$work"/clone/build/deb/libshunt0_*.deb Recommends | grep shunt-plugin-http
    grep llhttp "$work/unpacked/usr/share/doc/shunt-plugin-http/copyright"
    "$work/unpacked/usr/bin/shunt" --version
}

the_tarball_is_the_whole_source() {
    build dist
    rm -rf "$work/clone/.git"
    mkdir "$work/dist"
    tar -xzf "$work"/clone/build/shunt-*.tar.gz -C "$work/dist" --strip-components 1
    diff -r -x build "$work/clone" "$work/dist"
}

the_tool_finds_the_plugins_without_the_build() {
    rm -rf "$work/clone" "$work/dist"
    "$prefix/bin/shunt" info | grep -E 'tls +usable'
    "$prefix/bin/shunt" info | grep -E 'http +usable'
}

the_library_exports_what_its_headers_declare() {
    readelf -d "$prefix/lib/libshunt.so" | grep 'soname: \[libshunt.so.0\]'
    diff <(nm -D --defined-only "$prefix/lib/libshunt.so" | awk '$2 != "A" { print $3 }' | sed 's/@@SHUNT_.*/ versioned/' | sort) \
        <(cat "$prefix"/include/shunt/*.h | tr '\n' ' ' | grep -oE 'SHUNT_API [a-z][^(;]*[(;]' |
            grep -oE 'shunt_[a-z0-9_]+[(;]' | sed 's/.$/ versioned/' | grep -v '^shunt_plugin ' | sort)
    [ "$(nm -g --defined-only "$prefix/lib/libshunt.a" | grep -cE '^[0-9a-f]+ [^W] ([^s]|s[^h])')" = 0 ]
}

each_header_stands_alone_in_c_and_cpp() {
    for header in "$prefix"/include/shunt/*.h; do
        cc -std=c11 -Wall -Wextra -Wpedantic -Werror -I"$prefix/include" -fsyntax-only -x c "$header"
        c++ -std=c++11 -Wall -Wextra -Werror -I"$prefix/include" -fsyntax-only -x c++ "$header"
    done
}

the_man_pages_name_every_option() {
    for program in shuntc shunt shunt-bench; do
        mandoc -T lint -W warning "$prefix/share/man/man1/$program.1"
    done
    for command in shuntc shunt-bench "shunt "{info,ping,list,call,stats,top,conns,calls,log,health,route}; do
        read -ra words <<<"$command"
        "$prefix/bin/${words[0]}" "${words[@]:1}" --help >"$work/help"
        grep -oE -- '--[a-z][a-z_-]+' "$work/help" | sort -u | while read -r option; do
            sed 's/\\-/-/g' "$prefix/share/man/man1/${command%% *}.1" | grep -c -- "$option" ||
                { echo "the page of $command lacks $option" && false; }
        done
    done
}

# shellcheck disable=SC2046 # pkg-config's words are meant to be split
an_example_builds_with_pkg_config() {
    cd "$work/examples/hello"
    "$(pkg-config --variable=shuntc shunt)" hello.proto
    cc server.c hello.shunt.c $(pkg-config --cflags --libs shunt) -o server
    cc client.c hello.shunt.c $(pkg-config --cflags shunt) "$prefix/lib/libshunt.a" -pthread -ldl -o client
    greets "$PWD"
}

its_server_answers_a_scrape() {
    local folder=$work/examples/hello
    serve "$folder" 127.0.0.1:0
    exec 3<>"/dev/tcp/127.0.0.1/$(sed -n 's/^listening on .*://p' "$folder/log")"
    printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
    grep -F 'shunt_calls_total{method="hello.Greeter/Greet"} 0' <&3
}

generated_code_refuses_an_older_runtime() {
    cd "$work/examples/hello"
    nm -D server | grep 'shunt_runs_generated_code_1@SHUNT_'
    mkdir older
    cp -r "$prefix/include/shunt" older
    sed -i 's/define SHUNT_GENERATED_VERSION .*/define SHUNT_GENERATED_VERSION 0/' older/shunt/message.h
    { cc -Iolder -fsyntax-only hello.shunt.c 2>&1 || :; } | grep 'needs a newer Shunt'
    rm hello.shunt.[ch]
}

an_example_builds_with_cmake() {
    cmake -S "$work/examples/hello" -B "$work/cmake" -DCMAKE_PREFIX_PATH="$prefix"
    cmake --build "$work/cmake"
    sed -i 's/^package hello;/&\nmessage Later {}/' "$work/examples/hello/hello.proto"
    cmake --build "$work/cmake"
    grep -c hello_Later "$work/cmake/stubs.shunt/hello.shunt.h"
    greets "$work/cmake"
}

a_plugin_built_outside_is_found() {
    make -C "$work/examples/plugin" install
    "$prefix/bin/shunt" info | grep -E 'packets +usable'
}

that_plugin_passes_the_conformance_suite() {
    SHUNT_PLUGIN_PATH=$work/examples/plugin CONFORMANCE_LANES=packets tests/run.sh "${conformance_tests[@]}"
}

shuntc_finds_its_imports_after_the_prefix_moves() {
    mv "$prefix" "$work/moved"
    cd "$(mktemp -d -p "$work")"
    for path in "$checkout"/idl/shunt/*.proto; do
        cmp "$path" "$work/moved/include/shunt/${path##*/}"
        echo "import 'shunt/${path##*/}';"
    done >a.proto
    echo "import 'google/protobuf/timestamp.proto';" >>a.proto
    "$work/moved/bin/shuntc" a.proto shunt/admin.proto
    cc -I. -I"$work/moved/include" -c shunt/admin.shunt.c
}

run_steps "$work/output" '' \
    a_fresh_clone_installs uninstall_takes_back_what_destdir_got \
    the_debs_hold_every_file_and_run the_tarball_is_the_whole_source \
    the_tool_finds_the_plugins_without_the_build the_library_exports_what_its_headers_declare \
    each_header_stands_alone_in_c_and_cpp the_man_pages_name_every_option \
    an_example_builds_with_pkg_config its_server_answers_a_scrape \
    generated_code_refuses_an_older_runtime \
    an_example_builds_with_cmake a_plugin_built_outside_is_found \
    that_plugin_passes_the_conformance_suite shuntc_finds_its_imports_after_the_prefix_moves
