#!/bin/bash
# Runs in a guest, as process 1: sets up its network, runs its command and powers it off.
# /run/rig is the run's folder on the host. The kernel's command line sets `role` and
# RIG_PROVIDER.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp
own=/run/rig/${role:?}

# configure INTERFACE IPV4 IPV6 [RDMA_DEVICE]
configure() {
    echo 0 >"/proc/sys/net/ipv6/conf/$1/accept_dad"
    ip address add "$2/24" dev "$1"
    ip address add "$3/64" dev "$1" nodad
    ip link set "$1" up
    [ $# -lt 4 ] || rdma link add "$4" type "${RIG_PROVIDER:?}" netdev "$1"
}

set_up_alone() {
    ip link add d0 type dummy
    ip link add d1 type dummy
    configure d0 10.77.0.1 fd77::1 rxe0
    configure d1 10.78.0.1 fd78::1 rxe1
    export RDMA_RIG=one
}

# set_up_paired HOST_NUMBER
set_up_paired() {
    ip link set eth0 name fabric
    ip link set eth1 name mgmt
    configure fabric "10.77.0.$1" "fd77::$1" rxe0
    configure mgmt "10.99.0.$1" "fd99::$1"
    export RDMA_RIG=two
}

echo "$role" >/proc/sys/kernel/hostname
ip link set lo up
case $role in
guest) set_up_alone ;;
server) set_up_paired 1 ;;
client) set_up_paired 2 ;;
esac
# As udev would, so that tests can drop root.
chmod 666 /dev/infiniband/* /dev/{null,zero,full,random,urandom}
ulimit -n 65536
export CONFORMANCE_LANES=rdma CONFORMANCE_HOST=10.77.0.1

while [ "$role" = client ] && [ ! -e /run/rig/server.started ]; do
    sleep 0.1
done
: >"$own.started"
status=0
bash "$own.command" </dev/null >>"$own.output" 2>&1 || status=$?
echo "$status" >"$own.status"

# A server's host outlives its program, as a real one would.
[ "$role" = server ] || echo o >/proc/sysrq-trigger
sleep infinity
