#include "bulk/pulls/gaps.h"

#include <stdlib.h>

static struct gap *gap_at(struct gaps *gaps, size_t index)
{
    return index == 0 ? &gaps->first : &gaps->later[index - 1];
}

static void remove_at(struct gaps *gaps, size_t index)
{
    for (gaps->count--; index < gaps->count; index++)
        *gap_at(gaps, index) = *gap_at(gaps, index + 1);
}

static bool insert_at(struct gaps *gaps, size_t index, struct gap gap)
{
    if (gaps->count > gaps->capacity) {
        struct gap *later = realloc(gaps->later, 2 * gaps->count * sizeof *later);

        if (!later)
            return false;
        gaps->later = later;
        gaps->capacity = 2 * gaps->count;
    }
    for (size_t i = gaps->count++; i > index; i--)
        *gap_at(gaps, i) = *gap_at(gaps, i - 1);
    *gap_at(gaps, index) = gap;
    return true;
}

bool gaps_add(struct gaps *gaps, uint64_t offset, uint64_t size)
{
    size_t index = 0;

    if (size == 0)
        return true;
    while (index < gaps->count && gap_at(gaps, index)->offset < offset)
        index++;

    struct gap *before = index > 0 ? gap_at(gaps, index - 1) : NULL;
    struct gap *after = index < gaps->count ? gap_at(gaps, index) : NULL;
    bool joins_before = before && before->offset + before->size == offset;
    bool joins_after = after && after->offset == offset + size;

    if (joins_before)
        before->size += size + (joins_after ? after->size : 0);
    else if (joins_after)
        *after = (struct gap){offset, size + after->size};
    else
        return insert_at(gaps, index, (struct gap){offset, size});
    if (joins_before && joins_after)
        remove_at(gaps, index);
    return true;
}

void gaps_take(struct gaps *gaps, uint64_t size)
{
    gaps->first.offset += size;
    gaps->first.size -= size;
    if (gaps->first.size == 0)
        remove_at(gaps, 0);
}

void gaps_release(struct gaps *gaps)
{
    free(gaps->later);
    *gaps = (struct gaps){0};
}
