# awk -f links.awk PAGE...: fails for a relative link whose file or heading is not there.

FNR == 1 {
    folder = FILENAME
    sub(/[^\/]*$/, "", folder)
}
/^ *(```|~~~)/ { is_code = !is_code }
is_code { next }

/^#+ / {
    heading = tolower($0)
    sub(/^#+ /, "", heading)
    gsub(/[^a-z0-9_ -]/, "", heading)
    gsub(/ /, "-", heading)
    headings[FILENAME "#" heading] = 1
}
{
    for (rest = $0; match(rest, /\]\([^)]+\)/); rest = substr(rest, RSTART + RLENGTH)) {
        link = substr(rest, RSTART + 2, RLENGTH - 3)
        if (link !~ /^[a-z]+:/)
            places[(link ~ /^#/ ? FILENAME : folder) link] = FILENAME ":" FNR
    }
}

END {
    for (link in places) {
        target = link
        sub(/^[^\/]+\/\.\.\//, "", target)
        if (target ~ /#/ ? !(target in headings) : system("test -e '" target "'")) {
            print places[link] ": there is no " target
            has_failed = 1
        }
    }
    exit has_failed
}
