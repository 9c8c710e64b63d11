#include "pool.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/common.h"

static void *allocate(size_t size)
{
    void *memory;
    shunt_status status = shunt_mem_alloc(SHUNT_CUDA(0), size, &memory);

    if (status == SHUNT_UNAVAILABLE) {
        printf("the pages are in host memory, since there is no GPU: %s\n", shunt_last_error());
        status = shunt_mem_alloc(SHUNT_HOST, size, &memory);
    } else if (status == SHUNT_OK) {
        printf("the pages are on GPU 0\n");
    }
    check(status);
    return memory;
}

void pool_init(struct pool *pool, size_t page_size, size_t page_count)
{
    *pool = (struct pool){allocate(page_size * page_count), page_size, page_count,
                          calloc(page_count, sizeof *pool->free_pages)};
    if (!pool->free_pages)
        errx(1, "out of memory");
    /* Shuffled, as they would be after some use. */
    for (size_t i = 0; i < page_count; i++) {
        size_t other = (size_t)random() % (i + 1);

        pool->free_pages[i] = pool->free_pages[other];
        pool->free_pages[other] = (char *)pool->memory + i * page_size;
    }
}

void pool_release(struct pool *pool)
{
    shunt_mem_free(pool->memory);
    free(pool->free_pages);
}

bool pool_take(struct pool *pool, uint64_t size, shunt_bulk *pages)
{
    if (size == 0 || size > pool->free_count * pool->page_size)
        return false;

    size_t count = (size - 1) / pool->page_size + 1;
    shunt_segment *segments = calloc(count, sizeof *segments);
    if (!segments)
        return false;
    for (size_t i = 0; i < count; i++)
        segments[i] = (shunt_segment){pool->free_pages[--pool->free_count], pool->page_size};
    segments[count - 1].size = size - (count - 1) * pool->page_size;
    *pages = shunt_bulk_of_segments(segments, count);
    return true;
}

void pool_give_back(struct pool *pool, shunt_bulk pages)
{
    for (size_t i = 0; i < pages.segment_count; i++)
        pool->free_pages[pool->free_count++] = pages.segments[i].data;
    free((void *)pages.segments);
}
