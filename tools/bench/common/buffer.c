#include "bench/common/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ALIGNMENT = 4096
};

static uint64_t pages_of_value(const shunt_bench_Reservation *shape)
{
    return pages_for(shape->value_size, shape->page);
}

static uint64_t pages_of_buffer(const shunt_bench_Reservation *shape)
{
    return shape->size / shape->value_size * pages_of_value(shape);
}

static bool has_valid_pages(const shunt_bench_Reservation *shape)
{
    if (shape->page > shape->value_size || shape->value_size > shape->size ||
        shape->size % shape->value_size != 0 || shape->size > UINT64_MAX / 4)
        return false;

    uint64_t pages = pages_of_buffer(shape);
    return pages <= PAGES_MAX && shape->pools > 0 && shape->pools <= POOLS_MAX &&
           shape->pools <= pages;
}

shunt_status buffer_measure(const shunt_bench_Reservation *shape, uint64_t *bytes)
{
    *bytes = shape->size;
    if (shape->page == 0)
        return SHUNT_OK;
    if (!has_valid_pages(shape))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "a buffer in pages takes whole values of at least a page, up to %d "
                           "pages, and from 1 to %d pools that each have a page",
                           PAGES_MAX, POOLS_MAX);
    *bytes = pages_of_buffer(shape) * (shape->page + sizeof(shunt_segment)) +
             (uint64_t)shape->pools * ALIGNMENT;
    return SHUNT_OK;
}

static shunt_status allocate_plain(uint64_t size, bool is_registered, void **data)
{
    if (posix_memalign(data, ALIGNMENT, size) != 0)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "no memory for %" PRIu64 " bytes", size);

    shunt_status status = is_registered ? shunt_mem_register(*data, size) : SHUNT_OK;
    if (status != SHUNT_OK)
        free(*data);
    return status;
}

static shunt_status allocate(shunt_bench_Memory memory, uint32_t gpu, uint64_t size, void **data)
{
    switch (memory) {
    case shunt_bench_Memory_PLAIN:
    case shunt_bench_Memory_REGISTERED:
        return allocate_plain(size, memory == shunt_bench_Memory_REGISTERED, data);
    case shunt_bench_Memory_SHARED:
        return shunt_mem_alloc(SHUNT_HOST, size, data);
    case shunt_bench_Memory_DEVICE:
        return shunt_mem_alloc(SHUNT_CUDA(gpu), size, data);
    default:
        return shunt_error(SHUNT_INVALID_ARGUMENT, "there is no memory of kind %d", memory);
    }
}

static void deallocate(shunt_bench_Memory memory, void *data)
{
    if (memory == shunt_bench_Memory_REGISTERED)
        shunt_mem_unregister(data);
    if (memory == shunt_bench_Memory_REGISTERED || memory == shunt_bench_Memory_PLAIN)
        free(data);
    else
        shunt_mem_free(data);
}

/* The pages are dealt out to the pools in turn. */
static uint64_t size_of_pool(const shunt_bench_Reservation *shape, size_t pool)
{
    if (shape->page == 0)
        return shape->size;
    return pages_for(pages_of_buffer(shape) - pool, shape->pools) * shape->page;
}

static shunt_status allocate_pools(struct buffer *buffer, uint32_t gpu)
{
    const shunt_bench_Reservation *shape = &buffer->shape;
    size_t count = shape->page ? shape->pools : 1;

    buffer->pools = calloc(count, sizeof *buffer->pools);
    if (!buffer->pools)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");
    for (size_t i = 0; i < count; i++) {
        uint64_t size = size_of_pool(shape, i);
        void *pool = NULL;
        shunt_status status = allocate(shape->memory, gpu, size, &pool);

        if (status != SHUNT_OK)
            return status;
        buffer->pools[buffer->pool_count++] = pool;
        if (pool && shape->memory != shunt_bench_Memory_DEVICE)
            memset(pool, 0x5a, size);
    }
    return SHUNT_OK;
}

static shunt_status shuffle_pages(struct buffer *buffer, unsigned seed)
{
    const shunt_bench_Reservation *shape = &buffer->shape;
    uint64_t count = pages_of_buffer(shape), step = pages_of_value(shape);
    shunt_segment *pages = buffer->pages = calloc(count, sizeof *pages);

    if (!pages)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");
    for (size_t i = 0; i < count; i++) {
        const uint8_t *pool = buffer->pools[i % shape->pools];
        size_t other = (size_t)rand_r(&seed) % (i + 1);

        pages[i] = pages[other];
        pages[other] = (shunt_segment){pool + i / shape->pools * shape->page, shape->page};
    }
    for (size_t last = step - 1; last < count; last += step)
        pages[last].size = shape->value_size - (step - 1) * shape->page;
    return SHUNT_OK;
}

shunt_status buffer_init(struct buffer *buffer, const shunt_bench_Reservation *shape, uint32_t gpu,
                         unsigned seed)
{
    *buffer = (struct buffer){.shape = *shape};

    shunt_status status = allocate_pools(buffer, gpu);
    if (status == SHUNT_OK && shape->page)
        status = shuffle_pages(buffer, seed);
    if (status != SHUNT_OK)
        buffer_release(buffer);
    return status;
}

void buffer_release(struct buffer *buffer)
{
    for (size_t i = 0; i < buffer->pool_count; i++)
        deallocate(buffer->shape.memory, buffer->pools[i]);
    free(buffer->pools);
    free(buffer->pages);
    *buffer = (struct buffer){0};
}

bool buffer_has_part(const struct buffer *buffer, uint64_t offset, uint64_t size)
{
    const shunt_bench_Reservation *shape = &buffer->shape;

    if (offset > shape->size || size > shape->size - offset)
        return false;
    return !buffer->pages || (size == shape->value_size && offset % shape->value_size == 0);
}

shunt_bulk buffer_part(const struct buffer *buffer, uint64_t offset, uint64_t size)
{
    if (!buffer->pages)
        return shunt_bulk_of((uint8_t *)buffer->pools[0] + offset, size);

    uint64_t count = pages_of_value(&buffer->shape);
    return shunt_bulk_of_segments(&buffer->pages[offset / size * count], count);
}
