#include "memory/regions.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/fork.h"
#include "memory/kinds.h"

struct region {
    shunt_allocation allocation;
    enum region_origin origin;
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
    memmove(regions + at + 1, regions + at, (count++ - at) * sizeof *regions);
    regions[at] = (struct region){*allocation, origin};
    return SHUNT_OK;
}

shunt_status regions_add(shunt_allocation *allocation, enum region_origin origin)
{
    lock();
    shunt_status status = insert(allocation, origin);
    unlock();
    return status;
}

bool regions_remove(const void *base, enum region_origin origin, shunt_allocation *allocation)
{
    lock();
    size_t at = search(base);
    bool is_there =
        at < count && regions[at].allocation.base == base && regions[at].origin == origin;
    if (is_there) {
        *allocation = regions[at].allocation;
        memmove(regions + at, regions + at + 1, (--count - at) * sizeof *regions);
    }
    unlock();
    if (is_there)
        memory_caches_forget(allocation);
    return is_there;
}

bool regions_is_pooled(const void *data)
{
    lock();
    size_t at = search(data);
    bool is_pooled = at < count && allocation_holds(&regions[at].allocation, data) &&
                     regions[at].origin == REGION_POOLED;
    unlock();
    return is_pooled;
}

void memory_find(const void *data, shunt_allocation *allocation)
{
    lock();
    size_t at = search(data);
    bool is_there = at < count && allocation_holds(&regions[at].allocation, data);
    if (is_there)
        *allocation = regions[at].allocation;
    unlock();
    if (!is_there)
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
