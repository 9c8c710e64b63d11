/*
 * A worker's host buffers, for prefetching and staging bulk. They are kept for a while, since fresh
 * pages cost more than the copy into them, and pinning costs more still.
 */
#ifndef MEMORY_POOL_H
#define MEMORY_POOL_H

#include <shunt/transport.h>

#include "sched/scheduler.h"

enum {
    STAGING_SIZE = 1 << 20
};

struct block {
    struct list link;
    shunt_allocation allocation;
    shunt_device device; /* whose copies it is for */
    bool is_pinned;
    bool was_used; /* since the pool was last trimmed */
};

struct pool {
    struct scheduler *scheduler;
    struct list spares; /* the latest first */
    size_t spare_count, spare_bytes;
    struct timer trim;
    bool is_closed;
};

void pool_init(struct pool *pool, struct scheduler *scheduler);

/* Frees the spares. Blocks may still be given back, and are then freed. */
void pool_close(struct pool *pool);

/* At least `size` bytes, pinned for `device` if that can be done. NULL with the last error. */
struct block *pool_take(struct pool *pool, uint64_t size, shunt_device device);

/* NULL is ignored. */
void pool_give(struct pool *pool, struct block *block);

#endif
