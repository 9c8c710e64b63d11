#include "memory/pool.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory/kinds.h"
#include "memory/regions.h"
#include "memory/size_class.h"
#include "process/log.h"

enum {
    MAPPED_FROM = 256 << 10, /* smaller blocks use the heap, to spare the kernel's map count */
    SPARES_MAX = 128,
    SPARE_BYTES_MAX = 256 << 20,
};

#define TRIM_EVERY SHUNT_SECOND

static struct block *block_at(struct list *link)
{
    return container_of(link, struct block, link);
}

/* What is never written is never backed by memory. */
static uint64_t block_size(uint64_t size)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);

    return size <= 8 * page ? (size + page - 1) & ~(page - 1) : size_class(size);
}

static void *get_pages(uint64_t size)
{
    if (size < MAPPED_FROM)
        return aligned_alloc((size_t)sysconf(_SC_PAGESIZE), size);

    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_HUGEPAGE);
    return pages;
}

static void free_block(struct block *block)
{
    shunt_allocation allocation = block->allocation;

    if (block->is_pinned)
        memory_kind(SHUNT_DEVICE_KIND(block->device))
            ->unpin(SHUNT_DEVICE_INDEX(block->device), allocation.base);
    if (allocation.region)
        regions_remove(allocation.base, REGION_POOLED);
    if (allocation.size < MAPPED_FROM)
        free(allocation.base);
    else
        munmap(allocation.base, allocation.size);
    free(block);
}

static bool pin(shunt_device device, void *pages, uint64_t size)
{
    static atomic_bool has_warned;

    if (memory_kind(SHUNT_DEVICE_KIND(device))->pin(SHUNT_DEVICE_INDEX(device), pages, size) ==
        SHUNT_OK)
        return true;
    if (!atomic_exchange(&has_warned, true))
        log_line(SHUNT_LOG_WARN,
                 "GPU memory is staged through buffers that are not pinned, which is slower and "
                 "holds up the worker during each copy: %s",
                 shunt_last_error());
    return false;
}

static struct block *make_block(uint64_t size, shunt_device device)
{
    struct block *block = malloc(sizeof *block);
    void *pages = block ? get_pages(size) : NULL;

    if (!pages) {
        free(block);
        shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory for %" PRIu64 " bytes of bulk", size);
        return NULL;
    }
    *block = (struct block){.allocation = {.base = pages, .size = size}, .device = device};
    if (regions_add(&block->allocation, REGION_POOLED) != SHUNT_OK) {
        free_block(block);
        return NULL;
    }
    block->is_pinned = device != SHUNT_HOST && pin(device, pages, size);
    return block;
}

static struct block *remove_spare(struct pool *pool, struct block *block)
{
    list_remove(&block->link);
    pool->spare_count--;
    pool->spare_bytes -= block->allocation.size;
    return block;
}

struct block *pool_take(struct pool *pool, uint64_t size, shunt_device device)
{
    size = block_size(size);
    list_for_each (link, &pool->spares)
        if (block_at(link)->allocation.size == size &&
            SHUNT_DEVICE_KIND(block_at(link)->device) == SHUNT_DEVICE_KIND(device))
            return remove_spare(pool, block_at(link));
    return make_block(size, device);
}

void pool_give(struct pool *pool, struct block *block)
{
    if (!block)
        return;
    if (pool->is_closed || block->allocation.size > SPARE_BYTES_MAX) {
        free_block(block);
        return;
    }
    block->was_used = true;
    list_prepend(&pool->spares, &block->link);
    pool->spare_count++;
    pool->spare_bytes += block->allocation.size;
    for (struct list *link = pool->spares.prev, *newer;
         pool->spare_count > SPARES_MAX || pool->spare_bytes > SPARE_BYTES_MAX; link = newer) {
        newer = link->prev;
        free_block(remove_spare(pool, block_at(link)));
    }
    if (!timer_running(&pool->trim))
        timer_start(pool->scheduler, &pool->trim, TRIM_EVERY);
}

static void trim(struct timer *timer)
{
    struct pool *pool = container_of(timer, struct pool, trim);

    list_for_each (link, &pool->spares) {
        if (block_at(link)->was_used && !pool->is_closed)
            block_at(link)->was_used = false;
        else
            free_block(remove_spare(pool, block_at(link)));
    }
    if (pool->spare_count > 0)
        timer_start(pool->scheduler, timer, TRIM_EVERY);
}

void pool_init(struct pool *pool, struct scheduler *scheduler)
{
    *pool = (struct pool){.scheduler = scheduler, .trim.fire = trim};
    list_init(&pool->spares);
}

void pool_close(struct pool *pool)
{
    pool->is_closed = true;
    timer_stop(&pool->trim);
    trim(&pool->trim);
}
