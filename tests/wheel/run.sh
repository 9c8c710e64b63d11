#!/bin/bash
# run.sh PYTHON BUILD [git]: installs the wheel, or else the last commit by its git URL, into new
# virtual environments, and runs the README's example there. They get protobuf and grpcio from the
# system, so nothing is downloaded.
# shellcheck disable=SC2317 # the steps are called by name
set -u -o pipefail
# shellcheck source=tests/steps.sh
. tests/steps.sh

python=$1 build=$2 root=$PWD
version=$(sed -n 's/^VERSION := //p' Makefile)
work=$(mktemp -d) || exit 1
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH MAKEFLAGS BUILD "${!SHUNT_@}"

awk -v out="$work" -f tests/docs/extract.awk README.md tests/docs/wrappers/README.txt || exit
cd "$work" || exit
protoc --python_out=. --grpc_out=. --plugin=protoc-gen-grpc="$(command -v grpc_python_plugin)" kv.proto ||
    exit
sed 's/^import shunt as grpc.*/import grpc/' client.py >stock_client.py
(umask 077 && openssl rand -hex 32 >key)

# use NAME: chooses an environment.
use() {
    environment=$work/$1
    package=$(echo "$environment"/lib/python*/site-packages)/shunt
}

# install_in NAME ARGUMENT...
install_in() {
    "$python" -m venv --without-pip --system-site-packages "$1"
    use "$1"
    "$environment/bin/python" -m pip --isolated install --no-index --no-cache-dir --no-compile "${@:2}"
}

# Starts the README's server at $address, until the end of the step.
serve() {
    address=unix:$(mktemp -u -p "$work")
    "$environment/bin/python" server.py "$address" &
    server=$!
    trap 'kill "$server"' EXIT
    until [ -S "${address#unix:}" ]; do
        kill -0 "$server"
        sleep 0.02
    done
}

# calls CLIENT: it prints what the README says.
calls() {
    local said
    said=$(timeout 60 "$environment/bin/python" "$1" "$address")
    [ "$said" = world ]
    grep -xF "$said" "$root/README.md"
}

has_loaded() {
    grep -F "$(realpath "$package")/$1" "/proc/$server/maps"
}

runs_the_example() {
    serve
    calls client.py
    has_loaded _core.abi3.so
    calls stock_client.py
    has_loaded shunt/libshunt-grpc.so
}

there_is_one_wheel_for_every_python() {
    [ "$(ls "$build/wheel")" = "shunt-$version-cp311-abi3-linux_$(uname -m).whl" ]
}

the_wheel_has_the_whole_package() {
    install_in wheel "$build"/wheel/*.whl
    diff -r -x __pycache__ -x _core.abi3.so -x shunt "$root/python/shunt" "$package"
    diff <(ls "$build/lib/shunt") <(ls -I llhttp.txt "$package/shunt")
    grep -q MIT "$package/shunt/llhttp.txt"
    [ "$("$environment/bin/python" -c 'import shunt; print(shunt.__version__)')" = "$version" ]
}

the_library_is_hidden_inside_the_extension() {
    use wheel
    [ "$(readelf -d "$package/_core.abi3.so" | grep -c 'NEEDED.*lib\(shunt\|python\)')" = 0 ]
    [ "$(nm -D --defined-only --format=just-symbols "$package/_core.abi3.so")" = PyInit__core ]
}

the_wheel_runs_the_readmes_example() {
    use wheel
    runs_the_example
}

the_wheels_own_plugin_encrypts() {
    use wheel
    export SHUNT_PSK_FILE=$work/key
    serve
    calls client.py
    has_loaded shunt/libshunt-tls.so
}

# refuses ADDRESS TEXT
refuses() {
    timeout 60 "$environment/bin/python" client.py "$1" 2>said && return 1
    cat said
    grep -F "$2" said
}

# The plugins are made to ask for libraries that no machine has.
a_missing_system_library_is_named_and_stops_nothing_else() {
    cp -a wheel bare
    use bare
    sed -i 's/libssl\.so/libs_l.so/; s/libibverbs\.so/libibver_s.so/' "$package"/shunt/libshunt-{tls,rdma}.so
    serve
    calls client.py
    SHUNT_PSK_FILE=$work/key refuses "$address" 'the tls plugin does not load: libs_l.so'
    refuses rdma://127.0.0.1:1 'the rdma plugin does not load: libibver_s.so'
}

plain_make_needs_no_python() {
    printf '#!/bin/sh\ntouch %s\n' "$work/ran" >no-python
    chmod +x no-python
    make -C "$root" -n BUILD="$work/build" PYTHON="$work/no-python" >plan
    grep -q runtime/api/channel.c plan
    [ "$(grep -c python plan)" = 0 ]
    [ ! -e ran ]
}

a_git_url_installs_without_isolation() {
    install_in plain --no-build-isolation "git+file://$root"
    runs_the_example
}

# The distribution's wheels of setuptools take the place of an index.
a_git_url_installs_with_isolation() {
    install_in isolated --find-links /usr/share/python-wheels "git+file://$root"
    runs_the_example
}

if [ "${3:-}" = git ]; then
    run_steps "$work/output" '' a_git_url_installs_without_isolation a_git_url_installs_with_isolation
else
    run_steps "$work/output" 'wheel_test: ' there_is_one_wheel_for_every_python \
        the_wheel_has_the_whole_package the_library_is_hidden_inside_the_extension \
        the_wheel_runs_the_readmes_example the_wheels_own_plugin_encrypts \
        a_missing_system_library_is_named_and_stops_nothing_else plain_make_needs_no_python
fi
