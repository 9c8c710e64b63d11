#!/bin/sh
# Prints a line for each RDMA port of this host, with tabs between: device, port, state, link layer,
# rate, firmware, driver (or "software"), network interface, its MTU, and its IP addresses.
PATH=$PATH:/usr/sbin:/sbin

# The interface of a port's GIDs for RoCE and iWARP, or the adapter's own for IPoIB.
interfaces_of() {
    cat "$1"/gid_attrs/ndevs/* 2>/dev/null | uniq
    ls "$1/../../device/net" 2>/dev/null
}

addresses_of() {
    ip -o address show dev "$1" up scope global | awk '{ printf "%s ", $4 }'
}

# A port may have several, such as a VLAN's. One that has an address is preferred.
interface_of() {
    for each in $(interfaces_of "$1"); do
        [ -z "$(addresses_of "$each")" ] || { echo "$each" && return; }
    done
    interfaces_of "$1" | head -n 1
}

driver_of() {
    if grep -qsE '^(rxe$|Software iWARP)' "$1/node_desc" || [ ! -e "$1/device/driver" ]; then
        echo software
    else
        basename "$(readlink "$1/device/driver")"
    fi
}

for port in /sys/class/infiniband/*/ports/*; do
    [ -e "$port" ] || continue
    device=${port%/ports/*}
    interface=$(interface_of "$port")
    printf '%s\t' "${device##*/}" "${port##*/}" "$(sed 's/.*: //' "$port/state")" \
        "$(cat "$port/link_layer")" "$(cat "$port/rate" 2>/dev/null)" "$(cat "$device/fw_ver")" \
        "$(driver_of "$device")" "$interface" "$(cat "/sys/class/net/$interface/mtu" 2>/dev/null)"
    [ -z "$interface" ] || addresses_of "$interface"
    echo
done
