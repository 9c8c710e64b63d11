#include "memory/regions.h"

#include <stdlib.h>

#include "base/error.h"
#include "memory/kinds.h"
#include "process/fork.h"

struct region {
    shunt_allocation allocation;
    enum region_origin origin;
    size_t holds;
    void (*deallocate)(shunt_allocation *allocation); /* set once the program has freed it */
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the rest */
static struct region *regions;                            /* by address */
static size_t count, capacity;
static uint64_t last_number;
static unsigned generation;
static struct list caches = {&caches, &caches};

static void guard_mutex(void)
{
    fork_guards(&mutex);
}

/* A forked child has none of its parent's regions, and none of its workers. */
static void lock(void)
{
    pthread_once(&once, guard_mutex);
    pthread_mutex_lock(&mutex);
    if (unlikely(generation != fork_generation)) {
        generation = fork_generation;
        count = 0;
        while (list_pop(&caches))
            continue;
    }
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* The index of the first region that ends after `data`. */
static size_t search(const void *data)
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const shunt_allocation *at = &regions[middle].allocation;

        if ((uintptr_t)at->base + at->size <= (uintptr_t)data)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static shunt_status insert(shunt_allocation *allocation, enum region_origin origin)
{
    size_t at = search(allocation->base);

    if (at < count &&
        (uintptr_t)regions[at].allocation.base < (uintptr_t)allocation->base + allocation->size)
        return shunt_error(SHUNT_ALREADY_EXISTS,
                           "the range at %p overlaps the one at %p, which is registered or is "
                           "Shunt's own; unregister memory before freeing it",
                           allocation->base, regions[at].allocation.base);
    if (count == capacity) {
        struct region *grown = realloc(regions, (2 * capacity + 16) * sizeof *grown);

        if (!grown)
            return error_no_memory();
        regions = grown;
        capacity = 2 * capacity + 16;
    }
    allocation->region = ++last_number;
    allocation->is_shareable = origin != REGION_POOLED;
    memmove(regions + at + 1, regions + at, (count++ - at) * sizeof *regions);
    regions[at] = (struct region){*allocation, .origin = origin};
    return SHUNT_OK;
}

shunt_status regions_add(shunt_allocation *allocation, enum region_origin origin)
{
    lock();
    shunt_status status = insert(allocation, origin);
    unlock();
    return status;
}

static struct region *region_holding(const void *data)
{
    size_t at = search(data);

    return at < count && allocation_holds(&regions[at].allocation, data) ? &regions[at] : NULL;
}

static struct region *region_at(const void *base, enum region_origin origin)
{
    struct region *region = region_holding(base);

    return region && region->allocation.base == base && region->origin == origin ? region : NULL;
}

/* Unlocks. */
static void remove_locked(struct region *region)
{
    struct region gone = *region;

    memmove(region, region + 1, (--count - (size_t)(region - regions)) * sizeof *regions);
    unlock();
    memory_caches_forget(&gone.allocation);
    if (gone.deallocate)
        gone.deallocate(&gone.allocation);
}

bool regions_remove(const void *base, enum region_origin origin)
{
    lock();
    struct region *region = region_at(base, origin);
    if (region)
        remove_locked(region);
    else
        unlock();
    return region != NULL;
}

static void unlock_and_collect(struct region *region)
{
    if (region && region->deallocate && region->holds == 0)
        remove_locked(region);
    else
        unlock();
}

bool regions_free(const void *base, void (*deallocate)(shunt_allocation *allocation))
{
    lock();
    struct region *region = region_at(base, REGION_ALLOCATED);
    bool is_live = region && !region->deallocate;
    if (is_live)
        region->deallocate = deallocate;
    unlock_and_collect(region);
    return is_live;
}

/* Its number tells it from a later region at the same address. */
static struct region *region_of(const shunt_allocation *allocation)
{
    struct region *region = region_holding(allocation->base);

    return region && region->allocation.region == allocation->region ? region : NULL;
}

void regions_hold(const shunt_allocation *allocation)
{
    if (!allocation->region)
        return;
    lock();
    struct region *region = region_of(allocation);
    if (region)
        region->holds++;
    unlock();
}

void regions_put(const shunt_allocation *allocation)
{
    if (!allocation->region)
        return;
    lock();
    struct region *region = region_of(allocation);
    if (region)
        region->holds--;
    unlock_and_collect(region);
}

bool regions_is_pooled(const void *data)
{
    lock();
    const struct region *region = region_holding(data);
    bool is_pooled = region && region->origin == REGION_POOLED;
    unlock();
    return is_pooled;
}

void memory_find(const void *data, shunt_allocation *allocation)
{
    lock();
    const struct region *region = region_holding(data);
    if (region)
        *allocation = region->allocation;
    unlock();
    if (!region)
        memory_classify(data, allocation);
}

void memory_cache_add(struct memory_cache *cache)
{
    lock();
    if (!list_linked(&cache->link))
        list_append(&caches, &cache->link);
    unlock();
}

void memory_cache_remove(struct memory_cache *cache)
{
    lock();
    list_remove(&cache->link);
    unlock();
}

void memory_caches_forget(const shunt_allocation *allocation)
{
    lock();
    list_for_each (link, &caches) {
        struct memory_cache *cache = container_of(link, struct memory_cache, link);

        cache->forget(cache, allocation);
    }
    unlock();
}
