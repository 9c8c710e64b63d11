# awk -f forgive-growth.awk RECORD CURRENT: prints CURRENT without the members that were added at the
# end of a struct that carries its size, or that only Shunt allocates. libabigail's own suppression
# for that also hides members that were swapped or changed.
BEGIN {
    FS = "'"
    growing = "^shunt_(.*_options|.*_ops|credentials|method|transport|host|peer|report|" \
        ".*_events|bulk_link|grant|fetch|setting|fact|encoder|decoder|allocator|histogram|" \
        ".*_stats)$"
}

{ in_record = FILENAME == ARGV[1] }

/<class-decl name=/ && $3 ~ /size-in-bits/ && $2 ~ growing {
    name = $2
    members = 0
    if (in_record)
        size[name] = $4
    else if (name in size && $4 + 0 > size[name] + 0)
        sub(/size-in-bits='[0-9]+'/, "size-in-bits='" size[name] "'")
}

/<data-member / && name {
    members++
    if (in_record)
        recorded[name] = members
    is_added = name in recorded && members > recorded[name]
}

!in_record && !is_added { print }
/<\/data-member>/ { is_added = 0 }
/<\/class-decl>/ { name = "" }
