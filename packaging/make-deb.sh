#!/bin/bash
# make-deb.sh VERSION BUILD: what `make deb` runs. It leaves the packages in BUILD/deb. Each plugin
# has its own, which the others only suggest, so that a host gets only the libraries that it uses.
# DEBEMAIL names the maintainer.
set -eu -o pipefail
shopt -s inherit_errexit nullglob
umask 022

version=$1
build=$2
architecture=$(dpkg-architecture -qDEB_HOST_ARCH)
libdir=/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
maintainer="Shunt maintainers <${DEBEMAIL:-maintainers@shunt.invalid}>"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
all=$work/all

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# take PACKAGE PATH...: moves installed files into the package.
take() {
    local root=$work/$1 path
    shift
    for path; do
        mkdir -p "$root/$(dirname "${path#"$all"}")"
        mv "$path" "$root/${path#"$all"}"
    done
}

# write_deb PACKAGE SECTION SUMMARY DETAIL FIELD...: it leaves out a field that has no value.
write_deb() {
    local root=$work/$1 file=$build/deb/$1_${version}_$architecture.deb
    mkdir -p "$root/DEBIAN"
    (cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"
    sed '/: $/d' >"$root/DEBIAN/control" <<CONTROL
Package: $1
Source: shunt
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Section: $2
Priority: optional
Installed-Size: $(du -sk "$root" | cut -f1)
$(printf '%s\n' "${@:5}")
Description: $3
 Shunt turns .proto services into C stubs, and carries each call over the
 fastest path that its two ends share.
 .
$(fmt -w 76 <<<"$4" | sed 's/^/ /')
CONTROL
    dpkg-deb --root-owner-group --build "$root" "$file" >/dev/null
    echo "Made $file."
}

# write_notices PACKAGE
write_notices() {
    local folder=$work/$1/usr/share/doc/$1
    mkdir -p "$folder"
    echo "Apache License 2.0: see /usr/share/common-licenses/Apache-2.0." >"$folder/copyright"
    [ "$1" != shunt-plugin-http ] || packaging/llhttp-notice.sh >>"$folder/copyright"
    gzip -9n >"$folder/changelog.gz" <<CHANGELOG
shunt ($version) unstable; urgency=medium

  * See /usr/share/doc/shunt/CHANGELOG.md, in libshunt-dev.

 -- $maintainer  $(date -uR -d "@${SOURCE_DATE_EPOCH:-$EPOCHSECONDS}")
CHANGELOG
}

# pack_symbols PACKAGE BINARY...: moves their symbols to PACKAGE-dbgsym, named by build id as
# debuggers expect.
pack_symbols() {
    local root=$work/$1-dbgsym binary id ids=() symbols
    for binary in "${@:2}"; do
        id=$(LC_ALL=C readelf -n "$binary" | sed -n 's/^ *Build ID: //p')
        [ -n "$id" ] || fail "${binary##*/} has no build id; add -Wl,--build-id to LDFLAGS"
        [[ $(readelf -SW "$binary") = *.debug_info* ]] ||
            fail "${binary##*/} has no debug symbols; CFLAGS must have -g, and LDFLAGS no -s"
        symbols=$root/usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug
        mkdir -p "${symbols%/*}"
        objcopy --only-keep-debug --compress-debug-sections "$binary" "$symbols"
        chmod 644 "$symbols"
        objcopy --strip-unneeded -R .comment --add-gnu-debuglink="$symbols" "$binary"
        ids+=("$id")
    done
    mkdir -p "$root/usr/share/doc"
    ln -s "$1" "$root/usr/share/doc/$1-dbgsym"
    write_deb "$1-dbgsym" debug "debug symbols for $1" "This package has the debug symbols of $1." \
        "Depends: $1 (= $version)" "Auto-Built-Package: debug-symbols" "Build-Ids: ${ids[*]}"
}

# pack PACKAGE SECTION SUMMARY DETAIL DEPENDS SUGGESTS: it also depends on what its binaries link.
pack() {
    local binaries libraries
    mapfile -t binaries < <(find "$work/$1" -type f \( -name '*.so*' -o -path '*/usr/bin/*' \))
    [ ${#binaries[@]} -gt 0 ] || fail "nothing was built for $1"
    mkdir -p "$work/$1/DEBIAN"
    libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "${binaries[@]}")
    pack_symbols "$1" "${binaries[@]}"
    write_notices "$1"
    find "$work/$1" -name '*.1' -exec gzip -9n {} +
    write_deb "$1" "$2" "RPC over shared memory, RDMA and TCP - $3" "$4" \
        "Depends: ${libraries#shlibs:Depends=}${5:+, $5}" "Suggests: $6"
}

# pack_plugin NAME: `needs` names what the plugin loads at run time, and so does not link.
pack_plugin() {
    local gives needs=
    case $1 in
    cuda) gives="lets bulk fields lie in GPU memory. It needs NVIDIA's driver" ;;
    grpc) gives="lets servers answer gRPC clients, and channels call gRPC servers" ;;
    http) gives="lets servers answer GET /metrics, for Prometheus" ;;
    ofi) gives="carries calls over libfabric" needs=libfabric1 ;;
    rdma) gives="carries calls over InfiniBand, RoCE and iWARP" needs=ibverbs-providers ;;
    tls) gives="encrypts connections, and is needed for any credentials" ;;
    *) fail "the $1 plugin has no description" ;;
    esac
    take "shunt-plugin-$1" "$all$libdir/shunt/libshunt-$1.so"
    pack "shunt-plugin-$1" libs "the $1 plugin" "This plugin $gives." \
        "libshunt0 (= $version)${needs:+, $needs}" ""
}

# shellcheck disable=SC2086 # MAKE may have options
${MAKE:-make} install BUILD="$build" DESTDIR="$all" PREFIX=/usr LIBDIR="$libdir" |
    sed '/^Installed Shunt/d'
rm -rf "$build/deb"
mkdir "$build/deb" "$work/debian"
printf 'Source: shunt\n' >"$work/debian/control"

plugins=
for plugin in "$all$libdir"/shunt/*.so; do
    name=$(basename "$plugin" .so)
    pack_plugin "${name#libshunt-}"
    plugins=${plugins:+$plugins, }shunt-plugin-${name#libshunt-}
done

take libshunt0 "$all$libdir"/libshunt.so.* "$all$libdir/shunt"
mkdir "$work/libshunt0/DEBIAN"
echo "activate-noawait ldconfig" >"$work/libshunt0/DEBIAN/triggers"
echo "libshunt 0 libshunt0 (>= $version)" >"$work/libshunt0/DEBIAN/shlibs"
pack libshunt0 libs "the library" \
    "This package has the library, with shared memory and TCP. Each plugin has its own package." \
    "" "$plugins"

take libshunt-dev "$all$libdir" "$all/usr/include" "$all/usr/bin/shuntc" \
    "$all/usr/share/man/man1/shuntc.1" "$all/usr/share/doc/shunt"
# libprotobuf-dev has the well-known types, which shuntc imports.
pack libshunt-dev libdevel "headers, shuntc and the manual" \
    "This package has the headers, the static library, shuntc, the manual and the examples." \
    "libshunt0 (= $version), libc6-dev | libc-dev, libprotobuf-dev" shunt-tools

take shunt-tools "$all/usr/bin" "$all/usr/share/man"
pack shunt-tools net "shunt and shunt-bench" \
    "This package has shunt, which calls and inspects servers, and shunt-bench, which measures them." \
    "" "$plugins"
