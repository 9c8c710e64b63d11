#!/bin/sh
# Includes point one way. Each line of the table names a folder, and what it may not include.
set -eu

status=0
forbid() {
    if grep -rnE "^# *include [\"<](\.\./)*(runtime/|transports/)?($2)/" "$1"; then
        echo "$1 may not include $2" >&2
        status=1
    fi
}

layers='base|codec|memory|rpc|wireup|progress'
transports=$(find transports -mindepth 1 -maxdepth 1 -type d -printf '%f\n')
any_transport=$(echo "$transports" | paste -s -d '|' -)

while read -r folder forbidden; do
    forbid "$folder" "$forbidden"
done <<TABLE
runtime/include $layers
runtime/base codec|memory|rpc|wireup|progress
runtime/codec memory|rpc|wireup|progress
runtime/memory codec|rpc|wireup|progress
runtime/rpc wireup|progress
runtime/wireup progress
runtime $any_transport|compiler|tools|tests
compiler $layers|$any_transport|tools|tests
transports $layers|compiler|tools|tests
tools $layers|compiler|tests
examples $layers|$any_transport|compiler|tools|tests
TABLE

for own in $transports; do
    # <rdma/...> is also where rdma-core and libfabric keep their headers.
    others=$(echo "$transports" | grep -vx "$own" | paste -s -d '|' -)
    if grep -rnE "^# *include \"(\.\./)*($others)/" "transports/$own"; then
        echo "transports/$own may not include another transport" >&2
        status=1
    fi
done
exit $status
