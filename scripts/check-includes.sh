#!/bin/sh
# Includes point one way. Each line below names a folder, and the layers that it may not include.
set -eu

status=0
while read -r folder forbidden; do
    if grep -rnE "^#include \"($forbidden)/" "$folder"; then
        echo "$folder may not include $forbidden" >&2
        status=1
    fi
done <<'TABLE'
runtime/include base|codec|memory|rpc|wireup|progress
runtime/base codec|memory|rpc|wireup|progress
runtime/codec memory|rpc|wireup|progress
runtime/memory codec|rpc|wireup|progress
runtime/rpc wireup|progress
runtime/wireup progress
transports base|codec|memory|rpc|wireup|progress
tools base|codec|memory|rpc|wireup|progress
examples base|codec|memory|rpc|wireup|progress
TABLE
exit $status
