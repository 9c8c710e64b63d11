#!/bin/sh
# Serves and calls on loopback with the programs under BUILD, and shows lanes and round trips.
set -eu

build=${1:-build}
folder=$(mktemp -d)
server=

stop_server() {
    if [ -n "$server" ]; then
        kill "$server" 2>/dev/null || true
        wait "$server" || true
        server=
    fi
}

trap 'stop_server; rm -rf "$folder"' EXIT
trap 'exit 1' HUP INT PIPE QUIT TERM

# Runs a server on a free port, and sets `address` once it listens.
start_server() {
    echo "\$ $* 127.0.0.1:0 &"
    : >"$folder/output"
    "$@" 127.0.0.1:0 >>"$folder/output" &
    server=$!
    for _ in $(seq 200); do
        address=$(sed -n 's/^listening on //p' "$folder/output")
        if [ -n "$address" ]; then
            echo "listening on $address"
            return
        fi
        kill -0 "$server" 2>/dev/null || break
        sleep 0.05
    done
    echo "${0##*/}: $1 did not start listening" >&2
    exit 1
}

show() {
    echo "\$ $*"
    "$@"
}

field() {
    echo "$result" | sed -n "s/.*\"$1\": *\"\{0,1\}\([a-z0-9.]*\).*/\1/p"
}

measure() {
    echo "\$ $build/bin/shunt-bench run $1 --seconds 0.5"
    result=$("$build/bin/shunt-bench" run "$1" --seconds 0.5 --json)
    echo "lane $(field lane): median round trip $(field p50_ns) ns, over $(field calls) calls"
}

printf '\nOne call. Shunt picks the lane, unless the address demands one.\n'
start_server "$build/examples/hello/server"
show "$build/examples/hello/client" "$address"
show "$build/examples/hello/client" "tcp://$address"
stop_server

printf '\nMany calls, one after another.\n'
start_server "$build/bin/shunt-bench" serve
measure "$address"
measure "tcp://$address"
