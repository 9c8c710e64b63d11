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
debs=$work/clone/build/deb
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
unset MAKEFLAGS MAKELEVEL MFLAGS WERROR LD_LIBRARY_PATH SHUNT_PLUGIN_PATH

build() {
    make -s "-j$(nproc)" -C "$work/clone" CFLAGS='-O1 -g' "$@"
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
    cp -r "$prefix/share/doc/shunt/examples" "$work/examples"
    diff -r "$work/clone/examples" "$work/examples"
}

uninstall_takes_back_what_destdir_got() {
    build install PREFIX="$prefix" DESTDIR="$work/staged files"
    diff -r "$prefix" "$work/staged files$prefix"
    build uninstall PREFIX="$prefix" DESTDIR="$work/staged files"
    [ -z "$(find "$work/staged files" ! -type d -o -iname '*shunt*')" ]
}

# has_no_dead_link FOLDER: of an installed manual.
has_no_dead_link() {
    cd "$1"
    diff <(cd "$work/clone" && ls -- *.md docs/*.md) <(ls -- *.md docs/*.md)
    awk -f "$checkout/tests/docs/links.awk" -- *.md docs/*.md
}

the_installed_manual_has_no_dead_link() {
    has_no_dead_link "$prefix/share/doc/shunt"
    build install PREFIX="$prefix" DESTDIR="$work/apart" DOCDIR=/manual INCLUDEDIR=/opt/a/include
    has_no_dead_link "$work/apart/manual"
    rm "$work/apart/opt/a/include/shunt/transport.h"
    { has_no_dead_link "$work/apart/manual" || :; } | grep 'there is no .*transport.h'
}

# A dpkg-query that hides one package stands for a machine that lacks it.
make_deb_names_what_is_missing_and_installs_nothing() {
    mkdir "$work/bin"
    printf '#!/bin/sh\n%s "$@" | grep -v libnghttp2-dev\n' "$(command -v dpkg-query)" >"$work/bin/dpkg-query"
    printf '#!/bin/sh\ntouch %s\n' "$work/installed" | tee "$work/bin/sudo" >"$work/bin/apt-get"
    chmod +x "$work"/bin/*
    NO_INSTALL='' PATH=$work/bin:$PATH build deb 2>"$work/said" && return 1
    grep 'apt-get install .*libnghttp2-dev' "$work/said"
    [ ! -e "$work/installed" ]
}

the_debs_hold_every_file_and_run() {
    build deb
    build install PREFIX=/usr LIBDIR="/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)" DESTDIR="$work/whole"
    for deb in "$debs"/*.deb; do
        dpkg-deb -x "$deb" "$work/unpacked"
    done
    diff <(cd "$work/whole" && find . ! -type d | sort) \
        <(cd "$work/unpacked" && find . ! -type d | grep -vE '(/copyright|/changelog.gz|\.debug|-dbgsym)$' |
            sed 's/\.gz$//' | sort)
    grep llhttp "$work/unpacked/usr/share/doc/shunt-plugin-http/copyright"
    "$work/unpacked/usr/bin/shunt" --version
    has_no_dead_link "$work/unpacked/usr/share/doc/shunt"
}

# pulls_in PACKAGE PATTERN...: apt installs just these with it, besides the C library.
pulls_in() {
    local names
    # shellcheck disable=SC2016 # the fields are dpkg-deb's
    names=$(dpkg-deb -W --showformat '${Pre-Depends},${Depends},${Recommends}' "$debs/$1"_*.deb |
        tr , '\n' | awk 'NF && $1 != "libc6" { print $1 }' | LC_ALL=C sort -u | paste -s -d ' ')
    echo "$1 pulls in: $names"
    # shellcheck disable=SC2053 # the patterns allow for the names of other releases
    [[ $names = ${*:2} ]]
}

each_deb_pulls_in_only_what_it_needs() {
    pulls_in libshunt0
    pulls_in libshunt-dev libc6-dev libprotobuf-dev libshunt0
    pulls_in shunt-tools libjson-c5 libnl-3-200 libnl-route-3-200
    pulls_in shunt-plugin-grpc libnghttp2-14 libshunt0 zlib1g
    pulls_in shunt-plugin-http libshunt0
    pulls_in shunt-plugin-ofi libfabric1 libshunt0
    pulls_in shunt-plugin-rdma ibverbs-providers libibverbs1 libnl-3-200 libnl-route-3-200 'librdmacm1?(t64)' libshunt0
    pulls_in shunt-plugin-tls libshunt0 'libssl3?(t64)'
}

# source_of BINARY DEBUG_FOLDER: what gdb knows of the source of its entry point.
source_of() {
    local symbol=main
    [[ $1 != *.so.* ]] || symbol=shunt_connect
    [[ $1 != *.so ]] || symbol=shunt_plugin
    gdb -nx -batch -iex 'set debuginfod enabled off' -iex "set debug-file-directory $2" \
        -ex "info functions ^$symbol$" -ex "info variables ^$symbol$" "$1"
}

gdb_finds_the_symbols_of_every_binary() {
    local usr=$work/unpacked/usr
    for binary in "$usr"/bin/* "$usr"/lib/*/libshunt.so.0 "$usr"/lib/*/shunt/*.so; do
        source_of "$binary" "$usr/lib/debug" | grep '^File .*\.c:'
        [ "$(source_of "$binary" "$work/nowhere" | grep -c '^File ')" = 0 ]
    done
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

a_plugin_that_is_not_installed_names_its_package() {
    mv "$prefix/lib/shunt/libshunt-grpc.so" "$work"
    "$prefix/bin/shunt" ping "grpc://unix:$work/nobody" 2>"$work/said" || :
    mv "$work/libshunt-grpc.so" "$prefix/lib/shunt"
    grep 'the grpc plugin is not installed.*shunt-plugin-grpc' "$work/said"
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
    the_installed_manual_has_no_dead_link make_deb_names_what_is_missing_and_installs_nothing \
    the_debs_hold_every_file_and_run each_deb_pulls_in_only_what_it_needs \
    gdb_finds_the_symbols_of_every_binary the_tarball_is_the_whole_source \
    the_tool_finds_the_plugins_without_the_build a_plugin_that_is_not_installed_names_its_package \
    the_library_exports_what_its_headers_declare \
    each_header_stands_alone_in_c_and_cpp the_man_pages_name_every_option \
    an_example_builds_with_pkg_config its_server_answers_a_scrape \
    generated_code_refuses_an_older_runtime \
    an_example_builds_with_cmake a_plugin_built_outside_is_found \
    that_plugin_passes_the_conformance_suite shuntc_finds_its_imports_after_the_prefix_moves
