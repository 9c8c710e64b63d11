#!/bin/bash
# fetch-grpc-peers.sh FOLDER [official]: puts there the programs that tests/interop runs against.
#
#   env/       grpcio and grpcurl, from conda-forge
#   nginx      the system's, or else unpacked from its package, whose installation starts a service
#   official/  on request, gRPC's interop programs, built from Debian's source packages
#
# What this machine cannot have is named and left out, and its tests then skip.
set -eu -o pipefail

scripts=$(realpath "$(dirname "$0")")
mkdir -p "$1"
cd "$1"
folder=$PWD

has() {
    command -v "$1" >/dev/null
}

from_conda() {
    micromamba "$1" --quiet --yes --prefix "$folder/env" --override-channels --channel conda-forge \
        "${@:2}" >/dev/null
}

fetch_grpcio_and_grpcurl() {
    [ ! -x env/bin/grpcurl ] || return 0
    if has micromamba; then
        from_conda create python=3.11 grpcio=1.83 protobuf grpcurl=1.9
    else
        echo "There is no micromamba to get grpcio and grpcurl with."
    fi
}

# This apt has lists of its own, so it needs no root and changes nothing in the system.
own_apt() {
    apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$folder/apt" \
        -o Dir::Cache="$folder/apt" -o Dir::Etc::SourceList="$folder/apt.list" \
        -o Dir::Etc::SourceParts=- -o Dir::State::Status=/dev/null "$@"
}

# use_archive deb|deb-src: the release's main archive, at the mirror that the system uses.
use_archive() {
    local release
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    mkdir -p apt/partial
    # shellcheck disable=SC2016 # these are apt's variables
    apt-get indextargets --no-release-info --format "$1"' $(REPO_URI) $(RELEASE) $(COMPONENT)' \
        "Release: $release" 'Component: main' | sort -u >apt.list
    own_apt update
}

is_debian_12() {
    grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release
}

fetch_nginx() {
    local installed
    [ ! -x nginx ] || return 0
    if installed=$(PATH=$PATH:/usr/sbin command -v nginx); then
        ln -sf "$installed" nginx
    elif is_debian_12; then
        use_archive deb
        own_apt download nginx
        dpkg-deb --fsys-tarfile nginx_*.deb | tar -x --strip-components=3 ./usr/sbin/nginx
        rm nginx_*.deb
    else
        echo "There is no nginx, and it is fetched only on Debian 12."
    fi
}

# change FILE OLD NEW. It fails if OLD is missing, so no server is left listening beyond loopback.
change() {
    local text
    text=$(<"$1")
    [[ $text == *"$2"* ]] || { echo "$1 lacks: $2" >&2 && return 1; }
    printf '%s\n' "${text//"$2"/"$3"}" >"$1"
}

build_go() {
    local module=$PWD/go/src/google.golang.org/grpc
    mkdir -p "$module"
    cp -r /usr/share/gocode/src/google.golang.org/grpc/. golang-google-grpc-*/interop "$module"
    change "$module/interop/server/server.go" 'Listen("tcp", ":"' 'Listen("tcp", "127.0.0.1:"'
    for end in client server; do
        GO111MODULE=off GOPATH=$PWD/go:/usr/share/gocode GOCACHE=$PWD/go/cache \
            /usr/bin/go build -o "$made/go-$end" "google.golang.org/grpc/interop/$end"
    done
}

# Go's client connects before it starts a case. The other two are changed to do so too, or a call
# with a deadline of 1 ms would never leave them.
build_python() {
    local tests=$made/python/tests
    mkdir -p "$tests/unit"
    cp -r src/python/grpcio_tests/tests/interop "$tests"
    cp src/python/grpcio_tests/tests/unit/test_common.py "$tests/unit"
    change "$tests/interop/server.py" '[::]' 127.0.0.1
    change "$tests/interop/client.py" 'channel = _create_channel(args)' \
        'channel = _create_channel(args); grpc.channel_ready_future(channel).result()'
    from_conda install google-auth requests # the client imports them for cases that are never run
    "$folder/env/bin/protoc" --plugin="protoc-gen-grpc=$folder/env/bin/grpc_python_plugin" \
        --python_out="$made/python" --grpc_out="$made/python" "${schemas[@]}"
}

build_cpp() {
    local connect='CreateChannelForTestCase(test_case, std::move(factories));' libraries
    local common=("${schemas[@]/%.proto/.pb.cc}" src/proto/grpc/testing/test.grpc.pb.cc
        test/core/end2end/data/{server1_cert,server1_key,test_root_cert}.cc
        test/core/event_engine/test_init.cc test/core/util/{build,stack_tracer,test_config}.cc
        test/cpp/util/{test_config_cc,test_credentials_provider}.cc)
    local client=(test/cpp/interop/{client,client_helper,interop_client}.cc
        test/core/security/oauth2_utils.cc test/core/util/histogram.cc
        test/cpp/util/create_test_channel.cc)
    local server=(test/cpp/interop/{interop_server,interop_server_bootstrap,server_helper}.cc)

    change test/cpp/interop/interop_server.cc 0.0.0.0 127.0.0.1
    change test/cpp/interop/client.cc "return $connect" "auto channel = $connect
        channel->WaitForConnected(gpr_inf_future(GPR_CLOCK_REALTIME));
        return channel;"
    /usr/bin/protoc --plugin=protoc-gen-grpc=/usr/bin/grpc_cpp_plugin --cpp_out=. --grpc_out=. \
        "${schemas[@]}"
    printf '%s\n' "${common[@]}" "${client[@]}" "${server[@]}" | xargs -P "$(nproc)" -I {} \
        g++ -std=c++17 -w -I . -I third_party/upb -I src/core/ext/upb-generated -c {} -o {}.o
    read -ra libraries <<<"$(pkg-config --libs grpc++ protobuf absl_flags_parse \
        absl_failure_signal_handler)"
    g++ "${client[@]/%/.o}" "${common[@]/%/.o}" "${libraries[@]}" -o "$made/cpp-client"
    g++ "${server[@]/%/.o}" "${common[@]/%/.o}" "${libraries[@]}" -o "$made/cpp-server"
}

# It was written for Python 2 and an early h2.
port_http2_server() {
    local base=$made/http2/http2_base_server.py main=$made/http2/http2_test_server.py
    cp -r test/http2_test "$made/http2"
    /usr/bin/protoc -I src/proto/grpc/testing --python_out="$made/http2" messages.proto
    change "$main" backlog=128 'interface="127.0.0.1"'
    change "$main" .has_key .__contains__
    change "$base" .has_key .__contains__
    change "$base" PingAcknowledged PingAckReceived
    change "$base" "stream_id] = ''" 'stream_id] = bytes()'
    change "$base" client_side=False 'config=h2.config.H2Configuration(client_side=False)'
    change "$made/http2/test_rst_during_data.py" 'response_len / 2' 'response_len // 2'
}

build_official() {
    [ ! -d official ] || return 0
    if ! is_debian_12 || [ ! -d env ]; then
        echo "gRPC's interop programs are built only on Debian 12, and need micromamba."
        return
    fi
    "$scripts/install-packages.sh" grpc-official
    echo "Building gRPC's interop programs, which takes a few minutes."
    use_archive deb-src
    rm -rf sources
    made=$folder/sources/made
    schemas=(src/proto/grpc/testing/{empty,messages,test}.proto)
    mkdir -p "$made"
    cd sources
    own_apt source grpc golang-google-grpc >/dev/null
    build_go
    cd grpc-*/
    cp src/core/tsi/test_creds/{ca.pem,server1.pem,server1.key} "$made"
    port_http2_server
    build_python
    build_cpp
    cd "$folder"
    mv "$made" official
    rm -rf sources
}

[ -z "${NO_INSTALL:-}" ] || exit 0
fetch_grpcio_and_grpcurl
fetch_nginx
[ "${2:-}" != official ] || build_official
