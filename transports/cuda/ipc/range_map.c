#include "cuda/ipc/range_map.h"

#include <stdlib.h>
#include <string.h>

size_t range_map_search(const struct range_map *map, uint64_t address)
{
    size_t low = 0, high = map->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (map->at[middle]->base + map->at[middle]->size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct address_range *range_map_find(const struct range_map *map, uint64_t address)
{
    size_t index = range_map_search(map, address);

    return index < map->count && range_holds(*map->at[index], address) ? map->at[index] : NULL;
}

struct indexes range_map_overlaps(const struct range_map *map, struct address_range range)
{
    size_t first = range_map_search(map, range.base), end = first;

    while (range_is_valid(range) && end < map->count &&
           map->at[end]->base < range.base + range.size)
        end++;
    return (struct indexes){first, end};
}

struct address_range range_map_cover(const struct range_map *map, struct indexes some)
{
    const struct address_range *first = map->at[some.first], *last = map->at[some.end - 1];

    return (struct address_range){first->base, last->base + last->size - first->base};
}

bool range_map_add(struct range_map *map, struct address_range *range)
{
    size_t index = range_map_search(map, range->base), slot = sizeof(struct address_range *);

    if (map->count == map->capacity) {
        struct address_range **grown = reallocarray(map->at, 2 * map->capacity + 8, slot);

        if (!grown)
            return false;
        map->at = grown;
        map->capacity = 2 * map->capacity + 8;
    }
    memmove(map->at + index + 1, map->at + index, (map->count++ - index) * slot);
    map->at[index] = range;
    return true;
}

void range_map_remove(struct range_map *map, struct indexes some)
{
    if (some.first == some.end)
        return;
    memmove(map->at + some.first, map->at + some.end,
            (map->count - some.end) * sizeof(struct address_range *));
    map->count -= some.end - some.first;
    if (map->count == 0) {
        free(map->at);
        *map = (struct range_map){0};
    }
}
