#include "rdma/device/pool.h"

#include <sys/mman.h>

#include "rdma/system/memlock.h"

enum {
    SLAB_SIZE = RC_SLAB_BUFFERS * RC_BUFFER_SIZE
};

struct rc_slab {
    struct rc_slab *next;
    uint8_t *memory;
    struct ibv_mr *mr;
    struct rc_buffer buffers[RC_SLAB_BUFFERS];
};

bool rc_pools_may_grow_for_speed(shunt_host *host)
{
    size_t limit = memlock_limit();

    if (memlock_used(MEMLOCK_BUFFERS) + memlock_used(MEMLOCK_QUEUES) + SLAB_SIZE <= limit / 2)
        return true;
    host->error(SHUNT_RESOURCE_EXHAUSTED,
                "its buffers take half of RLIMIT_MEMLOCK (%llu KiB), counting their queues; raise "
                "it with ulimit -l",
                (unsigned long long)limit / 1024);
    return false;
}

/* No remote key is ever given out for these, and they allow no remote access. */
shunt_status rc_pool_grow(struct rc_pool *pool, shunt_host *host, struct ibv_pd *pd)
{
    struct rc_slab *slab = malloc(sizeof *slab);
    uint8_t *memory =
        slab ? mmap(NULL, SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
             : MAP_FAILED;

    if (memory == MAP_FAILED) {
        free(slab);
        return out_of_memory(host);
    }
    madvise(memory, SLAB_SIZE, MADV_DONTFORK);
    *slab = (struct rc_slab){.next = pool->slabs, .memory = memory};
    slab->mr = ibv_reg_mr(pd, memory, SLAB_SIZE, IBV_ACCESS_LOCAL_WRITE);
    if (!slab->mr) {
        shunt_status status = rc_error_making(host, errno, "RDMA buffers");

        munmap(memory, SLAB_SIZE);
        free(slab);
        return status;
    }
    for (size_t i = 0; i < RC_SLAB_BUFFERS; i++) {
        slab->buffers[i] =
            (struct rc_buffer){.bytes = memory + i * RC_BUFFER_SIZE, .key = slab->mr->lkey};
        rc_pool_give(pool, &slab->buffers[i]);
    }
    memlock_charge(MEMLOCK_BUFFERS, SLAB_SIZE);
    pool->slabs = slab;
    pool->count += RC_SLAB_BUFFERS;
    return SHUNT_OK;
}

void rc_pool_recall(struct rc_pool *pool, const void *holder)
{
    for (struct rc_slab *slab = pool->slabs; slab; slab = slab->next)
        for (size_t i = 0; i < RC_SLAB_BUFFERS; i++)
            if (slab->buffers[i].holder == holder) {
                slab->buffers[i].holder = NULL;
                rc_pool_give(pool, &slab->buffers[i]);
            }
}

void rc_pool_release(struct rc_pool *pool)
{
    while (pool->slabs) {
        struct rc_slab *slab = pool->slabs;

        pool->slabs = slab->next;
        memlock_refund(MEMLOCK_BUFFERS, SLAB_SIZE);
        ibv_dereg_mr(slab->mr);
        munmap(slab->memory, SLAB_SIZE);
        free(slab);
    }
}
