/* One allocation, on a GPU if there is one, that is handed out in pages. For one thread. */
#ifndef EXAMPLES_KVCACHE_POOL_H
#define EXAMPLES_KVCACHE_POOL_H

#include <shunt/shunt.h>

struct pool {
    void *memory;
    size_t page_size, free_count;
    const void **free_pages;
};

/* Says where the pages lie. Exits on failure. */
void pool_init(struct pool *pool, size_t page_size, size_t page_count);
void pool_release(struct pool *pool);

/* Takes pages for `size` bytes, wherever they lie. False if there are too few, or no memory. */
bool pool_take(struct pool *pool, uint64_t size, shunt_bulk *pages);
void pool_give_back(struct pool *pool, shunt_bulk pages);

#endif
