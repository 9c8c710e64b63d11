#!/bin/sh
# Prints C code that defines embedded_NAME, a string, for each ASCII file named.
set -eu

echo '#include "util/embedded.h"'
for file in "$@"; do
    echo "const char embedded_$(basename "$file" | tr .- __)[] = {"
    od -An -v -tu1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo '0};'
done
