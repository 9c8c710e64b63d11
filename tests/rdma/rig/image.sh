#!/bin/bash
# image.sh BUILD: prints the folder that holds the guests' vmlinuz and initramfs, making it first
# if need be. Debian's kernel is unpacked there and never installed. It leaves soft-iWARP out, so
# that module is built from the same kernel's source.
set -eu -o pipefail
PATH=$PATH:/usr/sbin:/sbin

rig=$(dirname "$(realpath "$0")")
checkout=$(realpath "$rig/../../..")
# Nothing can load a module later, since the guests' root is the host's.
modules=(virtio_pci 9pnet_virtio 9p virtio_net crc32_generic crc32c_generic rdma_rxe siw
    rdma_ucm dummy veth bridge bonding sch_netem sch_tbf nf_tables nft_limit nft_numgen nft_quota)

fail() {
    echo "The RDMA rig cannot start: $*" >&2
    exit 1
}

# Prints the kernel's packages that a package depends on.
parts_of() {
    apt-cache depends "$@" 2>/dev/null |
        awk '$1 == "Depends:" && $2 ~ /^linux-(image|headers|kbuild|source)-[0-9]/ { print $2 }'
}

download_kernel() {
    local packages
    mapfile -t packages < <(parts_of linux-{image,headers}-amd64 linux-source)
    [ "${#packages[@]}" -eq 3 ] || return
    mapfile -t packages < <({ printf '%s\n' "${packages[@]}" && parts_of "${packages[@]}"; } | sort -u)
    echo "Fetching for the guests: ${packages[*]}" >&2
    apt-get -qq -o APT::Sandbox::User=root download "${packages[@]}" >&2
}

unpack_kernel() {
    local package
    download_kernel || { [ "$(id -u)" = 0 ] && { apt-get -qq update >&2 || :; } && download_kernel; } ||
        fail "apt-get cannot download Debian's linux-image-amd64, its headers and its source;" \
            "try apt-get update."
    for package in ./*.deb; do
        dpkg -x "$package" kernel
    done
    [ -e kernel/lib ] || ln -s usr/lib kernel/lib
    cp kernel/boot/vmlinuz-* image/vmlinuz
}

# The environment is emptied since it may hold the flags of the make that runs the tests.
build_siw() {
    local headers=("$PWD"/kernel/usr/src/linux-headers-*-amd64)
    mkdir siw
    tar -xf kernel/usr/src/linux-source-*.tar.xz -C siw --strip-components=5 --wildcards \
        '*/drivers/infiniband/sw/siw/*'
    sed -i "s| /usr/src/| $PWD/kernel/usr/src/|" "${headers[0]}/Makefile"
    env -i PATH="$PATH" make -s -j "$(nproc)" -C "${headers[0]}" M="$PWD/siw" CONFIG_RDMA_SIW=m \
        CONFIG_DEBUG_INFO_BTF_MODULES= modules >&2 || fail "soft-iWARP's module does not build."
    strip --strip-debug siw/siw.ko
    cp siw/siw.ko kernel/lib/modules/*/kernel
}

# Numbers the modules so that the order of their names is an order to load them in.
copy_modules() {
    local version file number=100
    version=$(ls kernel/lib/modules)
    depmod -b kernel "$version"
    modprobe -C /dev/null -d "$PWD/kernel" -S "$version" --show-depends -a "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >order
    while read -r file; do
        number=$((number + 1))
        case $file in
        *.xz) busybox xzcat "$file" ;;
        *) cat "$file" ;;
        esac >"root/modules/$number-$(basename "$file" .xz)"
    done <order
}

make_image() {
    local busybox
    busybox=$(command -v busybox) || fail "there is no busybox (package busybox-static)."
    ! ldd "$busybox" >/dev/null 2>&1 || fail "$busybox is not static (package busybox-static)."
    mkdir -p image root/{bin,modules}
    unpack_kernel
    build_siw
    copy_modules
    cp "$busybox" root/bin/busybox
    install -m 755 "$rig/init.sh" root/init
    (cd root && find . | cpio --quiet -o -H newc -R 0:0) >image/initramfs
}

# Another build folder of this checkout may have the same image already.
borrow_image() {
    local other
    for other in "$checkout"/build*/{.,*}/rig/"$name"; do
        [ ! -d "$other" ] || { cp -r "$other" image && return; }
    done
    return 1
}

[ $# -eq 1 ] || fail "usage: image.sh BUILD"
mkdir -p "$1/rig"
folder=$(realpath "$1/rig")
name=image-$(cat "$rig/image.sh" "$rig/init.sh" | cksum | cut -d ' ' -f 1)

exec 9>"$folder/lock"
flock 9
if [ ! -d "$folder/$name" ]; then
    work=$(mktemp -d "$folder/work.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    borrow_image || make_image
    mv image "$folder/$name"
fi
echo "$folder/$name"
