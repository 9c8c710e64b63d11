#!/bin/sh
# Prints libc-macros.txt (argument: macros) or libc-globals.txt (argument: globals) from this
# machine's headers. The lists are kept in the repository, not made by the build, so that every
# shuntc gives the same C names. Adding a name to one renames that name in users' code.
set -eu
export LC_ALL=C

includes() {
    for header in assert complex ctype errno fenv float inttypes limits locale math setjmp signal \
        stdarg stdbool stddef stdint stdio stdlib string threads time uchar wchar wctype \
        dirent dlfcn endian err fcntl fnmatch getopt glob grp ifaddrs libgen malloc netdb poll \
        pthread pwd regex sched semaphore spawn strings syslog termios unistd arpa/inet net/if \
        netinet/in netinet/tcp sys/epoll sys/eventfd sys/file sys/ioctl sys/mman sys/param \
        sys/resource sys/select sys/socket sys/stat sys/time sys/types sys/uio sys/un \
        sys/utsname sys/wait stdatomic; do
        echo "#include <$header.h>"
    done
}

preprocess() {
    includes | gcc -D_GNU_SOURCE -std=gnu11 -xc -E -P "$@" -
}

# A macro that only names itself does no harm to a member.
macros() {
    preprocess -dM | awk '$2 !~ /\(/ && ($2 != $3 || $2 ~ /^std/) { print $2 }'
}

# The words that the compiler will not take as the name of a new type, and macros with arguments.
globals() {
    preprocess -dM | awk '$2 ~ /\(/ { sub(/\(.*/, "", $2); print $2 }'
    {
        preprocess
        preprocess | grep -o '[A-Za-z_][A-Za-z0-9_]*' | sort -u |
            sed 's/.*/#line 1 "probe:&"\ntypedef struct & { int x; } &;/'
    } | gcc -std=gnu11 -xc -fsyntax-only -w -fno-diagnostics-show-caret - 2>&1 |
        sed -n 's/^probe:\([A-Za-z0-9_]*\):.* error: .*/\1/p'
}

case ${1-} in
macros) macros ;;
globals) globals ;;
*) echo "usage: $0 macros|globals" >&2 ;;
esac | grep -v '^_[A-Z_]' | sort -u | tr '\n' ' ' | fold -s -w 100 | sed 's/ $//'
echo
