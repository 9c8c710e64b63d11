# awk -v out=FOLDER -f extract.awk PAGE [WRAPPER]: writes the page's code into FOLDER.
#
# In a wrapper, "==> NAME" starts a file, and "@c 2" stands for the page's second C block. It fails
# for a block that the wrapper leaves out, and for one in a language that is not known here. A Python
# block that the wrapper leaves out gets a file of its own.

function fail(why) {
    print why
    has_failed = 1
}

FILENAME == ARGV[1] && /^ *(```|~~~)/ {
    block = ""
    is_inside = !is_inside
    if (!is_inside)
        next
    language = $0
    sub(/^[ `~]+/, "", language)
    if (language == "c" || language == "proto" || language == "python") {
        block = "@" language " " ++count[language]
        place[block] = FILENAME ":" FNR
        code[block] = language == "c" ? "#line " FNR + 1 " \"" FILENAME "\"\n" : ""
    } else if (language != "" && language !~ /^(sh|console|cmake|ini|json|text|yaml)$/) {
        fail(FILENAME ":" FNR ": there is no way to check a block of " language)
    }
    next
}
FILENAME == ARGV[1] {
    if (block)
        code[block] = code[block] $0 "\n"
    next
}

/^==> / {
    file = out "/" $2
    next
}
/^@/ {
    if (!($0 in place))
        fail(FILENAME ":" FNR ": the page has no such block")
    is_used[$0] = 1
    printf "%s", code[$0] >file
    next
}
{ print >file }

END {
    if (is_inside)
        fail(ARGV[1] ": a block is not closed")
    for (block in place)
        if (!(block in is_used) && block ~ /^@python/)
            printf "%s", code[block] >(out "/block" substr(block, 9) ".py")
        else if (!(block in is_used))
            fail(place[block] ": nothing compiles this; add \"" block "\" in tests/docs/wrappers")
    exit has_failed
}
