# shellcheck shell=bash
# What guest.sh and two-guests.sh share. A guest has a role, and files named after it in the run's
# folder: ROLE.command, .started, .output, .status and .console.
#
# RIG_PROVIDER is rxe for Soft-RoCE, the default, or siw for soft-iWARP. The devices have the same
# names on both, so that one test fits both, and the guests' commands see the variable too.
# RIG_BUILD gives them the build folder.
# RIG_TIMEOUT is the time limit in seconds. RIG_VERBOSE=1 shows the consoles even after a success.

rig=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
checkout=$(realpath "$rig/../../..")
time_limit=${RIG_TIMEOUT:-1800}
provider=${RIG_PROVIDER:-rxe}
boot_limit=180
kernel_options='console=ttyS0 loglevel=5 panic=-1 mitigations=off no_timer_check'
declare -A qemu_of

# The status is one that no test program uses.
fail() {
    show_logs
    echo "The RDMA rig failed: $*" >&2
    exit 125
}

show_logs() {
    local role
    for role in "${!qemu_of[@]}"; do
        sed '/speed is unknown, defaulting/d' "$run/$role.console" | tail -n 60 | tr -d '\r' |
            sed "s/^/$role console: /" >&2
    done
}

clean_up() {
    local pid
    for pid in $(jobs -pr); do
        kill "$pid" 2>/dev/null || :
    done
    wait
    rm -rf "$run"
}

# prepare BUILD
prepare() {
    [ "$(uname -m)" = x86_64 ] || fail "its guests run this machine's programs, and are x86-64."
    [[ $provider =~ ^(rxe|siw)$ ]] || fail "RIG_PROVIDER is '$provider', and must be rxe or siw."
    command -v qemu-system-x86_64 >/dev/null || fail "there is no QEMU; run make packages-rdma."
    image=$("$rig/image.sh" "$1") || fail "the guests' kernel and initramfs could not be made."
    run=$(mktemp -d)
    trap clean_up EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
    build=$(realpath "$1")
    printf '%s\n' "$checkout" "$build" >"$run/folders"
    SECONDS=0
}

# write_command ROLE COMMAND...
write_command() {
    local role=$1 name
    shift
    {
        for name in $(compgen -e | grep -E '^(SHUNT_|UCX_|VERBS_SHIM|RIG_FULL$|[A-Z]+SAN_OPTIONS$)'); do
            printf 'export %s=%q\n' "$name" "${!name}"
        done
        printf 'export RIG_BUILD=%q\n' "$build"
        printf 'PATH=%q\n' "$PATH:/usr/sbin:/sbin"
        printf 'cd %q && exec' "$checkout"
        printf ' %q' "$@"
    } >"$run/$role.command"
    : >"$run/$role.output"
}

# boot ROLE QEMU_OPTION...
# It emulates the processor: KVM is often missing in CI, and can hang when nested.
boot() {
    local role=$1
    shift
    : >"$run/$role.console"
    setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -no-user-config -display none \
        -accel tcg,thread=multi -cpu max -smp 2 -m 2048 -no-reboot -nic none \
        -kernel "$image/vmlinuz" -initrd "$image/initramfs" \
        -append "$kernel_options role=$role RIG_PROVIDER=$provider" \
        -chardev "file,id=console,append=on,path=$run/$role.console" -serial chardev:console \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$run,mount_tag=share,security_model=none" \
        "$@" </dev/null >>"$run/$role.console" 2>&1 &
    qemu_of[$role]=$!
}

is_running() {
    kill -0 "${qemu_of[$1]}" 2>/dev/null
}

check_boots() {
    local role
    for role in "${!qemu_of[@]}"; do
        [ ! -e "$run/$role.started" ] || continue
        is_running "$role" || [ -e "$run/$role.started" ] || fail "the $role did not start."
        [ "$SECONDS" -lt "$boot_limit" ] || fail "the $role did not start within $boot_limit s."
    done
}

# follow ROLE: streams the output of its command, and returns the command's status.
follow() {
    local role=$1 printer
    tail -c +1 -f -s 0.1 --pid="${qemu_of[$role]}" "$run/$role.output" &
    printer=$!
    while is_running "$role" && [ ! -s "$run/$role.status" ]; do
        check_boots
        [ "$SECONDS" -lt "$time_limit" ] || fail "the time limit, RIG_TIMEOUT=$time_limit, passed."
        sleep 0.2
    done
    kill "${qemu_of[$role]}" 2>/dev/null || :
    wait "${qemu_of[$role]}" "$printer" || :
    check_boots
    [ -s "$run/$role.status" ] || fail "the $role stopped before its command ended."
    [ -z "${RIG_VERBOSE:-}" ] || show_logs
    return "$(<"$run/$role.status")"
}
