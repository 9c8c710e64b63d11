#!/bin/bash
# fetch-promtool.sh PATH: puts Prometheus's promtool there, for the tests. It is the system's, or
# else is unpacked from the distribution's package, since installing that would start a service.
# With NO_INSTALL=1, or without apt, nothing is fetched, and the test that needs it skips.
set -eu -o pipefail

mkdir -p "$(dirname "$1")"
if installed=$(command -v promtool); then
    ln -sf "$installed" "$1"
    exit 0
fi
[ -z "${NO_INSTALL:-}" ] || exit 0
if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so promtool is not fetched."
    exit 0
fi

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
options=(-o APT::Sandbox::User="$(id -un)")

# Later releases give it a package of its own.
download() {
    local package=prometheus
    ! apt-cache "${options[@]}" show promtool 2>/dev/null | grep '^Package:' >/dev/null || package=promtool
    (cd "$folder" && apt-get -qq "${options[@]}" download "$package")
}

# The system's package lists may be missing or old. Lists in the folder need no root.
if ! download 2>/dev/null; then
    mkdir -p "$folder/lists/partial"
    options+=(-o Dir::State::Lists="$folder/lists" -o Dir::Cache="$folder/lists")
    apt-get -qq "${options[@]}" update || :
    download || {
        echo "apt-get could not fetch promtool. Put one on the PATH, or set NO_INSTALL=1 to go without." >&2
        exit 1
    }
fi
dpkg-deb --fsys-tarfile "$folder"/*.deb | tar -xm -C "$folder" ./usr/bin/promtool
mv "$folder/usr/bin/promtool" "$1"
