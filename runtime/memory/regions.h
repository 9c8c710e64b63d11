/* The process's ranges that are sure to stay mapped, and the caches that know them. Any thread. */
#ifndef MEMORY_REGIONS_H
#define MEMORY_REGIONS_H

#include <shunt/transport.h>

#include "base/list.h"

enum region_origin {
    REGION_ALLOCATED, /* by shunt_mem_alloc() */
    REGION_REGISTERED,
    REGION_POOLED,
};

/* Gives it its `region` number. ALREADY_EXISTS if it overlaps another. */
shunt_status regions_add(shunt_allocation *allocation, enum region_origin origin);

/* Takes out the one of that origin which starts at `base`, and has caches forget it. */
bool regions_remove(const void *base, enum region_origin origin);

/*
 * The same for memory that Shunt allocated, but once no transfer holds it. Then `deallocate` runs,
 * on the thread that let go last.
 */
bool regions_free(const void *base, void (*deallocate)(shunt_allocation *allocation));

/* A transfer begins and ends its use of an allocation. They ignore one that is not a region. */
void regions_hold(const shunt_allocation *allocation);
void regions_put(const shunt_allocation *allocation);

/* Whether the region that holds `data` is one of Shunt's own buffers. */
bool regions_is_pooled(const void *data);

/* The region that holds `data`, else its allocation on a device, else zeros. */
void memory_find(const void *data, shunt_allocation *allocation);

static inline bool allocation_holds(const shunt_allocation *allocation, const void *data)
{
    return (uintptr_t)data - (uintptr_t)allocation->base < allocation->size;
}

/* How much of the range at `data`, which it holds, lies in the allocation. */
static inline uint64_t allocation_clip(const shunt_allocation *allocation, const void *data,
                                       uint64_t size)
{
    uint64_t left = (uintptr_t)allocation->base + allocation->size - (uintptr_t)data;

    return allocation->size && left < size ? left : size;
}

struct memory_cache {
    struct list link;
    /* On the thread that lets go of the memory, under a lock. */
    void (*forget)(struct memory_cache *cache, const shunt_allocation *allocation);
};

void memory_cache_add(struct memory_cache *cache);
/* Does nothing to one that was not added. */
void memory_cache_remove(struct memory_cache *cache);
void memory_caches_forget(const shunt_allocation *allocation);

#endif
