#!/bin/busybox sh
# shellcheck shell=sh
# A guest's first process. It makes the host's root its own, and goes on in inside.sh.
# If it fails the kernel panics, which ends QEMU.
set -e
/bin/busybox --install -s /bin
mkdir -p /proc /host /new /share
mount -t proc proc /proc

for module in /modules/*; do
    case $module in
    *-dummy.ko) insmod "$module" numdummies=0 ;;
    *) insmod "$module" ;;
    esac
done

options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$options,ro,cache=loose" host /host
mount -o bind /host /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mkdir /new/dev/shm /new/dev/pts
mount -t devpts devpts /new/dev/pts
for folder in /tmp /dev/shm /run; do
    mount -t tmpfs tmpfs "/new$folder"
done
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr

mkdir /new/run/rig
mount -t 9p -o "$options" share /new/run/rig

# The checkout and the build folder may lie under one of the tmpfs mounts.
while read -r folder; do
    [ -d "/new$folder" ] || { mkdir -p "/new$folder" && mount -o bind "/host$folder" "/new$folder"; }
done </new/run/rig/folders

# Unlike chroot, this lets tests make user and mount namespaces.
exec switch_root /new /bin/bash "$(head -n 1 /new/run/rig/folders)/tests/rdma/rig/inside.sh"
