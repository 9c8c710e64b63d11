/* Registered buffers of one size. The pool grows a slab at a time, and never shrinks. */
#ifndef TRANSPORTS_RDMA_POOL_H
#define TRANSPORTS_RDMA_POOL_H

#include "rdma/device/context.h"

enum {
    RC_BUFFER_SIZE = 8192,
    RC_SLAB_BUFFERS = 16
};

struct rc_buffer {
    struct rc_buffer *next;
    uint8_t *bytes;
    void *holder; /* of a receive buffer, its queue */
    uint32_t key;
    uint32_t size, capacity; /* of what is to be sent */
};

struct rc_pool {
    struct rc_slab *slabs;
    struct rc_buffer *free;
    size_t count;
};

shunt_status rc_pool_grow(struct rc_pool *pool, shunt_host *host, struct ibv_pd *pd);

/*
 * Whether pools may grow just for speed: until the process's pools and queues take half of
 * RLIMIT_MEMLOCK, which leaves the rest for new connections. If not, the last error says so.
 */
bool rc_pools_may_grow_for_speed(shunt_host *host);

/* Frees every buffer that has this holder. */
void rc_pool_recall(struct rc_pool *pool, const void *holder);

/* The device must no longer use any of it. */
void rc_pool_release(struct rc_pool *pool);

static inline struct rc_buffer *rc_pool_take(struct rc_pool *pool)
{
    struct rc_buffer *buffer = pool->free;

    if (buffer)
        pool->free = buffer->next;
    return buffer;
}

static inline void rc_pool_give(struct rc_pool *pool, struct rc_buffer *buffer)
{
    buffer->next = pool->free;
    pool->free = buffer;
}

#endif
