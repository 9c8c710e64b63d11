/* The ranges of a read that have not arrived and that no pull has, in order and apart. */
#ifndef BULK_PULLS_GAPS_H
#define BULK_PULLS_GAPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gap {
    uint64_t offset, size;
};

/* Zeroed, it has none. The first needs no memory, and most reads never have a second. */
struct gaps {
    size_t count;
    struct gap first;
    struct gap *later;
    size_t capacity;
};

/* Adds a range that overlaps no gap. False when out of memory. */
bool gaps_add(struct gaps *gaps, uint64_t offset, uint64_t size);

/* Removes so much of the start of the first. */
void gaps_take(struct gaps *gaps, uint64_t size);

void gaps_release(struct gaps *gaps);

#endif
