#!/bin/sh
# Installs the Debian or Ubuntu packages of each GROUP that are missing, and no others.
# With --check first, it installs nothing: it names them, and fails if there are any.
# With NO_INSTALL=1 it does nothing, for those who got the same programs some other way.
set -euf

# The table of groups. One that make installs also goes into PACKAGE_GROUPS in mk/packages.mk.
packages_of() {
    case $1 in
    deb)
        echo build-essential dpkg-dev flex bison pkg-config libjson-c-dev
        echo libprotobuf-dev # for the .proto files of the well-known types
        echo libibverbs-dev ibverbs-providers librdmacm-dev libnl-route-3-dev libssl-dev libfabric-dev
        echo libnghttp2-dev zlib1g-dev
        echo node-llhttp # for llhttp's C sources
        ;;
    build)
        packages_of deb
        echo libuv1-dev # for an example
        ;;
    python)
        packages_of build
        echo python3-dev python3-pip python3-setuptools python3-wheel
        echo python3-venv # pip installs nothing into the system's Python
        ;;
    test)
        packages_of python
        echo python3-pytest python3-numpy python3-protobuf python3-grpcio
        echo protobuf-compiler-grpc # for grpc_python_plugin
        echo libcunit1-dev protobuf-compiler nftables iproute2 openssl openmpi-bin
        ;;
    torch)
        echo python3-torch
        ;;
    conformance)
        packages_of build
        has npm || echo npm # Debian's conflicts with the Node.js packages that bring their own
        ;;
    grpc)
        packages_of build
        echo python3 openssl grpc-proto
        echo libpcre2-8-0 # for nginx, which fetch-grpc-peers.sh unpacks
        ;;
    grpc-official)
        packages_of grpc
        packages_of python
        echo libgrpc++-dev protobuf-compiler protobuf-compiler-grpc
        echo golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev
        echo python3-twisted python3-h2 python3-protobuf
        ;;
    rdma)
        packages_of test
        echo qemu-system-x86 busybox-static cpio kmod xz-utils
        ;;
    nic-check)
        echo perftest python3 openssh-client
        ;;
    rdma-all)
        packages_of rdma
        packages_of nic-check
        echo dropbear-bin # an ssh server for the guests, which starts no service here
        ;;
    lint)
        packages_of test
        echo clang clang-format clang-tidy shellcheck flake8 mypy
        echo "$peers"
        has_clang_sanitizers || echo "$clang_sanitizers"
        [ "$(uname -m)" != x86_64 ] || echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross
        ;;
    package)
        packages_of test
        echo git cmake gdb abigail-tools mandoc python3-setuptools-whl python3-wheel-whl
        ;;
    bench)
        packages_of test
        echo "$peers" ucx-utils python3 gnuplot-nox valgrind
        ;;
    *) fail "there is no group '$1'" ;;
    esac
}

# What the benchmarks are compiled against.
peers='libprotobuf-c-dev protobuf-c-compiler libgrpc++-dev protobuf-compiler-grpc'
peers="$peers capnproto libcapnp-dev"

# Older releases have no such package: there, clang brings the sanitizers with it.
clang_sanitizers=libclang-rt-dev

has_clang_sanitizers() {
    folder=$(clang -print-resource-dir 2>/dev/null) &&
        find "$folder/lib/" -name 'libclang_rt.asan*' 2>/dev/null | grep -q .
}

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# A name a line, with the names that a package provides: pkgconf stands in for pkg-config.
installed_packages() {
    dpkg-query -W -f '${db:Status-Status} ${Package},${Provides}\n' |
        sed -n 's/ *([^)]*)//g; s/^installed //p' | tr -s ', ' '\n'
}

# sudo may ask for a password only where someone is there to type it.
can_be_root() {
    [ "$(id -u)" = 0 ] && return
    has sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }
}

apt_get() {
    set -- env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@"
    [ "$(id -u)" = 0 ] || set -- sudo -n "$@"
    "$@" </dev/null
}

is_check=
[ "${1:-}" != --check ] || { is_check=1 && shift; }
[ $# -gt 0 ] || fail "name one or more groups, such as build or test"
wanted=$(for group; do packages_of "$group"; done)
wanted=$(echo "$wanted" | tr ' ' '\n' | sort -u | paste -s -d ' ' -)
[ -z "${NO_INSTALL:-}" ] || exit 0

if ! has dpkg-query || ! has apt-get; then
    echo "This is not Debian or Ubuntu, so nothing is installed. You need the likes of: $wanted"
    exit 0
fi

installed=$(installed_packages)
missing=
for package in $wanted; do
    echo "$installed" | grep -qxF "$package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Missing packages:$missing"
remedy="Have root run
    apt-get update && apt-get install --no-install-recommends$missing
or set NO_INSTALL=1 to carry on without them."
[ -z "$is_check" ] || fail "nothing was installed. $remedy"
can_be_root || fail "installing them needs root or sudo. $remedy"

echo "Installing them with apt-get."
# One broken source fails the update, though the others may have all that is needed.
apt_get update || echo "apt-get update failed; trying the package lists as they are." >&2
set --
for package in $missing; do
    if [ "$package" != "$clang_sanitizers" ] || apt-cache show "$package" >/dev/null 2>&1; then
        set -- "$@" "$package"
    fi
done
apt_get install -y --no-install-recommends "$@" || fail "apt-get could not install: $*"
