/*
 * A paged attention cache. Each layer has one allocation for its keys and one for its values. A
 * block is the page with the same number in all of them. For one thread.
 */
#ifndef EXAMPLES_KVCACHE_CACHE_H
#define EXAMPLES_KVCACHE_CACHE_H

#include <shunt/shunt.h>

enum {
    LAYERS = 80,
    BLOCKS = 128,
    PAGE_BYTES = 16 << 10
};

struct block_table {
    size_t count;
    size_t blocks[BLOCKS];
};

struct cache {
    void *keys[LAYERS], *values[LAYERS];
    struct block_table free;
};

/* Exits on failure. */
void cache_init(struct cache *cache, shunt_device device);
void cache_release(struct cache *cache);

/* Fills an empty table with `count` blocks, wherever they lie. False if there are too few. */
bool cache_take(struct cache *cache, size_t count, struct block_table *table);
void cache_give_back(struct cache *cache, struct block_table *table);

/* One layer's keys and then its values, as one bulk value. `list` holds its segments. */
shunt_bulk cache_layer(const struct cache *cache, const struct block_table *table, size_t layer,
                       shunt_segment list[2 * BLOCKS]);

#endif
