/*
 * The process's large heap blocks that are kept for reuse. malloc() gives such blocks back to the
 * kernel, and faulting them in again takes many times as long as filling them. Any thread.
 */
#ifndef MEMORY_BLOCK_CACHE_H
#define MEMORY_BLOCK_CACHE_H

#include <stdlib.h>

#include <shunt/types.h>

enum {
    CACHED_BLOCK_MIN = 32 << 10
};

#define CACHED_BLOCKS_LAST SHUNT_SECOND

void *block_cache_take_large(size_t size);
void block_cache_give_large(void *block, size_t size);

/* As malloc() and free(). Both must be given the same size. */
static inline void *block_cache_take(size_t size)
{
    return size < CACHED_BLOCK_MIN ? malloc(size) : block_cache_take_large(size);
}

static inline void block_cache_give(void *block, size_t size)
{
    if (block && size >= CACHED_BLOCK_MIN)
        block_cache_give_large(block, size);
    else
        free(block);
}

/* Blocks are kept only while the cache has a user, a worker, which trims them whenever it runs. */
void block_cache_add_user(void);
void block_cache_remove_user(void);
bool block_cache_has_blocks(void);

/* Frees those that have lain unused for CACHED_BLOCKS_LAST. */
void block_cache_trim(void);

#endif
