/* Address ranges that do not overlap, in order. Their owners embed them. */
#ifndef CUDA_IPC_RANGE_MAP_H
#define CUDA_IPC_RANGE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct address_range {
    uint64_t base, size;
};

/* Zeroed is empty. */
struct range_map {
    struct address_range **at;
    size_t count, capacity;
};

/* From `first` up to, but not including, `end`. */
struct indexes {
    size_t first, end;
};

/* Whether it has bytes, and does not wrap around. */
static inline bool range_is_valid(struct address_range range)
{
    return range.size > 0 && range.size <= UINT64_MAX - range.base;
}

static inline bool range_holds(struct address_range range, uint64_t address)
{
    return address - range.base < range.size;
}

/* The index of the first range that ends after `address`, or the count. */
size_t range_map_search(const struct range_map *map, uint64_t address);
/* The range that holds `address`, or NULL. */
struct address_range *range_map_find(const struct range_map *map, uint64_t address);
struct indexes range_map_overlaps(const struct range_map *map, struct address_range range);
/* The least range that covers some of them. */
struct address_range range_map_cover(const struct range_map *map, struct indexes some);

/* It must overlap none. False when out of memory. */
bool range_map_add(struct range_map *map, struct address_range *range);
/* It does not read them, so they may have been freed. */
void range_map_remove(struct range_map *map, struct indexes some);

#endif
