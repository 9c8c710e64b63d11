#!/bin/bash
# make-deb.sh VERSION BUILD: what `make deb` runs. It leaves the packages in BUILD/deb. Each plugin
# has its own, so that a host needs only the libraries that it uses. DEBEMAIL names the maintainer.
set -eu -o pipefail
umask 022

version=$1
build=$2
architecture=$(dpkg-architecture -qDEB_HOST_ARCH)
libdir=/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
mkdir -p "$build/deb"
out=$(realpath "$build/deb")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
all=$work/all

# take PACKAGE PATH...: moves installed files into the package.
take() {
    local root=$work/$1 path
    shift
    for path; do
        mkdir -p "$root/$(dirname "${path#"$all"}")"
        mv "$path" "$root/${path#"$all"}"
    done
}

# The packages of the libraries that a package's binaries link.
libraries_of() {
    local binaries
    mapfile -t binaries < <(find "$work/$1" -type f \( -name '*.so*' -o -path '*/bin/*' \))
    strip --strip-unneeded "${binaries[@]}"
    (cd "$work" && dpkg-shlibdeps -O "${binaries[@]}" 2>/dev/null) | sed 's/^shlibs:Depends=//'
}

# pack PACKAGE SECTION SUMMARY [DEPENDS [RECOMMENDS]]
pack() {
    local root=$work/$1 libraries
    libraries=$(libraries_of "$1")
    mkdir -p "$root/DEBIAN" "$root/usr/share/doc/$1"
    echo "Apache License 2.0: see /usr/share/common-licenses/Apache-2.0." >"$root/usr/share/doc/$1/copyright"
    [ "$1" != shunt-plugin-http ] || packaging/llhttp-notice.sh >>"$root/usr/share/doc/$1/copyright"
    find "$root" -name '*.1' -exec gzip -9n {} +
    sed '/^Recommends: $/d' >"$root/DEBIAN/control" <<CONTROL
Package: $1
Source: shunt
Version: $version
Architecture: $architecture
Maintainer: Shunt maintainers <${DEBEMAIL:-maintainers@shunt.invalid}>
Section: $2
Priority: optional
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: $libraries${4:+, $4}
Recommends: ${5:-}
Description: RPC over shared memory, RDMA and TCP - $3
 Shunt turns .proto services into C stubs, and carries each call over the
 fastest path that its two ends share.
CONTROL
    dpkg-deb --root-owner-group --build "$root" "$out" >/dev/null
    echo "Made $build/deb/$1_${version}_$architecture.deb."
}

# shellcheck disable=SC2086 # MAKE may have options
${MAKE:-make} install BUILD="$build" DESTDIR="$all" PREFIX=/usr LIBDIR="$libdir" >/dev/null
mkdir -p "$work/debian" "$work/libshunt0/DEBIAN"
printf 'Source: shunt\n' >"$work/debian/control"

plugins=
for plugin in "$all$libdir"/shunt/*.so; do
    [ -e "$plugin" ] || continue
    name=$(basename "$plugin" .so)
    name=shunt-plugin-${name#libshunt-}
    take "$name" "$plugin"
    needs="libshunt0 (= $version)"
    [ "$name" != shunt-plugin-ofi ] || needs+=", libfabric1" # which it loads itself
    pack "$name" libs "the ${name##*-} plugin" "$needs"
    plugins=${plugins:+$plugins, }$name
done

take libshunt0 "$all$libdir"/libshunt.so.* "$all$libdir/shunt"
echo "activate-noawait ldconfig" >"$work/libshunt0/DEBIAN/triggers"
echo "libshunt 0 libshunt0 (>= $version)" >"$work/libshunt0/DEBIAN/shlibs"
pack libshunt0 libs "the library" "" "$plugins"

take libshunt-dev "$all$libdir" "$all/usr/include" "$all/usr/bin/shuntc" \
    "$all/usr/share/man/man1/shuntc.1" "$all/usr/share/doc/shunt"
# libprotobuf-dev has the well-known types, which shuntc imports.
pack libshunt-dev libdevel "headers, shuntc and the manual" "libshunt0 (= $version), libprotobuf-dev" shunt-tools

take shunt-tools "$all/usr/bin" "$all/usr/share/man"
pack shunt-tools net "shunt and shunt-bench" "" "$plugins"
