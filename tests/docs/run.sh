#!/bin/bash
# run.sh BUILD CC [FLAG...]: compiles the code of the manual, runs its services, and checks its links
# and the messages that it quotes. wrappers/PAGE.txt supplies what a page's fragments leave out.
# shellcheck disable=SC2317 # the steps are called by name
set -u -o pipefail
# shellcheck source=tests/steps.sh
. tests/steps.sh

build=$1
compiler=("${@:2}" -std=gnu11 -Wall -Werror "-I$PWD/runtime/include")
here=$PWD/tests/docs
pages=(README.md docs/*.md)
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
PATH=$build/bin:$PATH

# compiles PAGE: leaves the page's code, and the stubs of its .proto files, in $work/NAME.
compiles() {
    local name wrapper
    name=$(basename "$1" .md)
    wrapper=$here/wrappers/$name.txt
    [ -e "$wrapper" ] || wrapper=/dev/null
    mkdir "$work/$name"
    awk -v out="$work/$name" -f "$here/extract.awk" "$1" "$wrapper" || return
    (
        cd "$work/$name" || exit
        shopt -s nullglob
        protos=(*.proto) sources=(*.c)
        [ ${#protos[@]} = 0 ] || shuntc "${protos[@]}" || exit
        for script in *.py; do
            python3 -m ast "$script" >/dev/null || exit
        done
        [ ${#sources[@]} = 0 ] || "${compiler[@]}" -fsyntax-only "${sources[@]}"
    )
}

link_program() {
    "${compiler[@]}" -o "$@" "-L$build/lib" "-Wl,-rpath,$build/lib" -lshunt
}

# Starts ./server at $address, until the end of the step.
# Without --foreground, timeout also sends SIGCONT, which can hang a leak check at the exit.
serve() {
    address=unix:$(mktemp -u -p "$PWD")
    timeout --foreground -k 5 60 ./server "$address" &
    # shellcheck disable=SC2064 # it is this job that is meant
    trap "kill $!" EXIT
    await_server "$address"
}

# await_server ADDRESS: for the job that was started last.
await_server() {
    until shunt health "$1" 2>/dev/null; do
        kill -0 $!
        sleep 0.02
    done
}

# shows PAGE TEXT: the page has this output, as a line of its own.
shows() {
    echo "the program said: $2"
    [ -n "$2" ]
    grep -xF -- "$2" "$here/../../$1"
}

every_block_compiles() {
    local page status=0
    for page in "${pages[@]}"; do
        compiles "$page" || status=1
    done
    return $status
}

the_readmes_service_answers() {
    cd "$work/README"
    [ "$(cat kv.proto server.c | grep -vc '^#line')" -le 30 ]
    link_program server server.c kv.shunt.c
    serve
    shows README.md "$(shunt call "$address" kv.Store/Get '{"key": "hello"}')"
}

the_proxy_passes_a_call_on() {
    cd "$work/README"
    protoc --include_imports -o kv.pb kv.proto
    link_program proxy ../dynamic/proxy.c
    serve
    timeout --foreground -k 5 60 ./proxy "$address.proxy" kv.Store "$address" <kv.pb &
    # shellcheck disable=SC2064 # it is these jobs that are meant
    trap "kill $(jobs -p | paste -s)" EXIT
    await_server "$address.proxy"
    shows docs/dynamic.md "$(shunt call "$address.proxy" kv.Store/Get '{"key": "hello"}')"
}

the_tutorials_service_answers() {
    cd "$work/tutorial"
    shuntc --skeleton calc.proto
    sed -i -e '/^    (void)request;/,/^}/{/^}/!d' -e 'i #include "handler.inc"' -e '}' calc.server.c
    "${compiler[@]}" -c calc.shunt.c
    link_program server calc.server.c calc.shunt.o
    link_program client client.c calc.shunt.o
    serve
    shows docs/tutorial.md "$(./client "$address" 84 2)"
    shows docs/tutorial.md "$(./client "$address" 84 0 2>&1)"
    shows docs/tutorial.md "$(shunt health "$address")"
    shows docs/tutorial.md "$(shunt call "$address" calc.Calculator/Divide '{"dividend": 84, "divisor": 2}')"
}

every_link_leads_somewhere() {
    awk -f "$here/links.awk" "${pages[@]}"
}

# shellcheck disable=SC2016 # the backquotes are Markdown's
every_quoted_message_is_in_the_source() {
    find runtime transports compiler -name '*.c' -exec cat {} + | tr -d '\n' |
        sed 's/" *"//g' >"$work/source"
    sed -n '/^## /,$s/^| `\([^`]*\)` |.*/\1/p' docs/troubleshooting.md | sort -u >"$work/quoted"
    grep -oFf "$work/quoted" "$work/source" | sort -u | diff "$work/quoted" -
}

# shellcheck disable=SC2016 # likewise
faults_in_a_page_are_noticed() {
    cd "$work"
    printf '```c\nint x;\n```\n' >unwrapped.md
    printf '```cpp\nint x;\n```\n' >foreign.md
    printf '```c\nshunt_no_such_function(key);\n```\n' >security.md
    printf '# Here\n[a](#here) [b](#there) [c](gone.md)\n' >links.md
    rm -rf security
    for page in unwrapped.md foreign.md security.md; do
        compiles $page >>said 2>&1 && return 1
    done
    grep 'unwrapped.md:1: nothing compiles this' said
    grep 'foreign.md:1: there is no way' said
    grep 'security.md:2:.*shunt_no_such_function' said
    awk -f "$here/links.awk" links.md >said && return 1
    [ "$(grep -c 'there is no' said)" = 2 ]
}

run_steps "$work/output" 'docs_test: ' \
    every_block_compiles the_readmes_service_answers the_proxy_passes_a_call_on \
    the_tutorials_service_answers every_link_leads_somewhere every_quoted_message_is_in_the_source \
    faults_in_a_page_are_noticed
