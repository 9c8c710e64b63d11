/*
 * Registrations of bulk memory, the host's or a GPU's. Those of regions are kept between transfers,
 * a chunk at a time, so that none takes long to make. A kept one allows no remote access, unless it
 * is for peers that may see whole regions: then they can read it.
 */
#ifndef TRANSPORTS_RDMA_MR_CACHE_H
#define TRANSPORTS_RDMA_MR_CACHE_H

#include "rdma/device/context.h"

enum {
    RC_CHUNK = 2 << 20, /* the smallest */
    RC_BOUNCE_SIZE = 256 << 10,
    RC_MR_BUCKETS = 2048,
    RC_GPUS_MAX = 64,
    RC_REFUSED_MAX = 16,
    RC_GPU_MRS_PER_TURN = 8
};

struct rc_mr {
    struct rc_device *device;
    struct ibv_mr *verbs;
    shunt_device memory;
    const uint8_t *start;
    size_t size;
    /*
     * What work requests call `start`. It is random, so a peer learns no address, cannot guess its
     * way to another's bytes, and gets nothing with an old ticket whose key has come round again.
     */
    uint64_t iova;
    size_t charged; /* to RLIMIT_MEMLOCK */
    unsigned users;
    bool is_dmabuf;
    bool takes_windows; /* a dma-buf does not */

    uint64_t region, chunk; /* `region` is 0 unless it was made to be kept */
    bool is_kept, is_shared;
    bool is_bounce; /* it owns its memory */
    LIST_ENTRY(rc_mr) link;
};

struct rc_gpu_mrs {
    size_t kept_bytes, budget;
    bool has_budget;
    bool is_by_peermem; /* as its latest registration was */
};

/* GPU memory that could not be registered, even with nothing idle left in its way. */
struct rc_refused {
    const void *base;
    uint64_t region;
    shunt_time until;
};

struct rc_mr_cache {
    LIST_HEAD(, rc_mr) buckets[RC_MR_BUCKETS];
    size_t count;
    size_t most_host_chunk; /* fixed by the memlock limit, at first need */
    uint64_t evictions;     /* ever */
    LIST_HEAD(, rc_mr) spare_bounces;
    size_t bounce_count;

    bool has_probed_dmabuf, takes_dmabuf;
    uint64_t gpu_attempts; /* at registering, ever */
    struct rc_gpu_mrs gpus[RC_GPUS_MAX];
    struct rc_refused refused[RC_REFUSED_MAX];
    size_t refused_count; /* ever */
};

/* Registering GPU memory is slow, so a grant or a poll stops after a few and lets calls through. */
static inline uint64_t rc_mr_cache_begin_turn(const struct rc_mr_cache *cache)
{
    return cache->gpu_attempts;
}

static inline bool rc_mr_cache_is_turn_over(const struct rc_mr_cache *cache, uint64_t turn)
{
    return cache->gpu_attempts - turn >= RC_GPU_MRS_PER_TURN;
}

static inline bool is_on_gpu(const shunt_allocation *allocation)
{
    return SHUNT_DEVICE_KIND(allocation->device) != SHUNT_MEMORY_HOST;
}

static inline bool is_plain(const shunt_allocation *allocation)
{
    return !allocation->region && !is_on_gpu(allocation);
}

static inline uint64_t rc_mr_address(const struct rc_mr *mr, const uint8_t *data)
{
    return mr->iova + (uint64_t)(data - mr->start);
}

/* How many of `size` bytes at `data` it covers. */
static inline size_t rc_mr_covered(const struct rc_mr *mr, const uint8_t *data, size_t size)
{
    return min_size(size, (size_t)(mr->start + mr->size - data));
}

/* Registers exactly these bytes, for one use. NULL, with the last error, on failure. */
struct rc_mr *rc_mr_new(struct rc_device *device, const shunt_allocation *allocation,
                        const uint8_t *data, size_t size, unsigned access);

/* The kept, locally writable chunk that holds `data`, or NULL if such memory cannot be kept now. */
struct rc_mr *rc_mr_kept(struct rc_device *device, const shunt_allocation *allocation,
                         const uint8_t *data, bool is_shared, size_t memlock);

/* A kept buffer of RC_BOUNCE_SIZE to copy plain memory through, or NULL if none is spare. */
struct rc_mr *rc_mr_bounce(struct rc_device *device, size_t memlock);

/* Whether a window could be bound to a kept chunk of such memory, as far as is known. */
bool rc_mr_cache_takes_windows(struct rc_device *device, const shunt_allocation *allocation);

/* Undoes any of the three. The keys of one that is not kept are void when this returns. */
void rc_mr_release(struct rc_mr *mr);

/* Those in use go when they are released. */
void rc_mr_cache_forget(struct rc_device *device, const shunt_allocation *allocation);
void rc_mr_cache_drop_all(struct rc_device *device);

#endif
