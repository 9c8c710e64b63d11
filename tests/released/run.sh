#!/bin/bash
# run.sh BUILD host|rdma: all the runs for this host, or for a guest of the RDMA rig. Each is a
# command of mix.sh, which explains the words.
set -eu

mix="$(dirname "$0")/mix.sh $1"
runs=()

# pair CLIENT SERVER 'VARIANT [TEST]'...
pair() {
    for variant in "${@:3}"; do
        runs+=("$mix pair $1 $2 $variant")
    done
}

both_mixed_pairs() {
    pair released current "$@"
    pair current released "$@"
}

case $2 in
host)
    runs+=("$mix examples upgraded upgraded" "$mix examples current current")
    runs+=("$mix examples released current" "$mix examples current released")
    runs+=("$mix examples old-plugins old-plugins kvcache")
    runs+=("$mix tool released current" "$mix tool current released")
    both_mixed_pairs shm tcp unix tcp+psk tcp+certificates shm+psk packets ofi
    pair upgraded upgraded shm packets packets+psk
    pair old-plugins old-plugins tcp+psk tcp+certificates ofi 'ofi+psk both_ends_stream'
    pair current current packets
    ;;
rdma)
    # An emulated processor is slow, and the ends must not fall back for that.
    export PAIR_HOST=10.77.0.1 TEST_JOBS=1 SHUNT_RDMA_TIMEOUT=10s SHUNT_WIREUP_DELAY=10s
    both_mixed_pairs rdma
    both_mixed_pairs {rdma+auto,rdma+offer,rdma+psk,rdma+certificates,tcp+psk+auto}' both_ends_stream'
    pair old-plugins old-plugins rdma 'rdma+psk both_ends_stream'
    ;;
esac
exec tests/run.sh "${runs[@]}"
