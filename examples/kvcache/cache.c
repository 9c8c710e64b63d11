#include "cache.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/common.h"

void cache_init(struct cache *cache, shunt_device device)
{
    unsigned seed = (unsigned)getpid();

    *cache = (struct cache){.free.count = BLOCKS};
    for (size_t layer = 0; layer < LAYERS; layer++) {
        check(shunt_mem_alloc(device, (size_t)BLOCKS * PAGE_BYTES, &cache->keys[layer]));
        check(shunt_mem_alloc(device, (size_t)BLOCKS * PAGE_BYTES, &cache->values[layer]));
    }
    /* Shuffled, as they would be after some use. */
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t other = (size_t)rand_r(&seed) % (i + 1);

        cache->free.blocks[i] = cache->free.blocks[other];
        cache->free.blocks[other] = i;
    }
}

void cache_release(struct cache *cache)
{
    for (size_t layer = 0; layer < LAYERS; layer++) {
        shunt_mem_free(cache->keys[layer]);
        shunt_mem_free(cache->values[layer]);
    }
}

bool cache_take(struct cache *cache, size_t count, struct block_table *table)
{
    if (count > cache->free.count)
        return false;
    while (table->count < count)
        table->blocks[table->count++] = cache->free.blocks[--cache->free.count];
    return true;
}

void cache_give_back(struct cache *cache, struct block_table *table)
{
    while (table->count > 0)
        cache->free.blocks[cache->free.count++] = table->blocks[--table->count];
}

shunt_bulk cache_layer(const struct cache *cache, const struct block_table *table, size_t layer,
                       shunt_segment list[2 * BLOCKS])
{
    const char *keys = cache->keys[layer], *values = cache->values[layer];

    for (size_t i = 0; i < table->count; i++) {
        size_t offset = table->blocks[i] * PAGE_BYTES;

        list[i] = (shunt_segment){keys + offset, PAGE_BYTES};
        list[table->count + i] = (shunt_segment){values + offset, PAGE_BYTES};
    }
    return shunt_bulk_of_segments(list, 2 * table->count);
}
