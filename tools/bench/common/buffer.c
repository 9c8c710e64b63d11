#include "bench/common/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    PAGE = 4096,
    CHUNK = 256 << 10 /* of a pattern, made on the stack */
};

static shunt_status allocate(shunt_bench_Memory memory, uint32_t gpu, uint64_t size, void **data)
{
    switch (memory) {
    case shunt_bench_Memory_PLAIN:
        if (posix_memalign(data, PAGE, size) != 0)
            return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "no memory for %" PRIu64 " bytes", size);
        return SHUNT_OK;
    case shunt_bench_Memory_SHARED:
        return shunt_mem_alloc(SHUNT_HOST, size, data);
    case shunt_bench_Memory_DEVICE:
        return shunt_mem_alloc(SHUNT_CUDA(gpu), size, data);
    default:
        return shunt_error(SHUNT_INVALID_ARGUMENT, "there is no memory of kind %d", memory);
    }
}

shunt_status buffer_init(struct buffer *buffer, shunt_bench_Memory memory, uint32_t gpu,
                         uint64_t size)
{
    void *data = NULL;
    shunt_status status = allocate(memory, gpu, size, &data);

    *buffer = (struct buffer){data, size, memory};
    if (data && memory != shunt_bench_Memory_DEVICE)
        memset(data, 0x5a, size);
    return status;
}

void buffer_release(struct buffer *buffer)
{
    if (buffer->memory == shunt_bench_Memory_PLAIN)
        free(buffer->data);
    else
        shunt_mem_free(buffer->data);
}

/* Returns the size of the chunk at `offset`. No two words of a pattern are the same. */
static size_t make_chunk(uint64_t *words, uint64_t offset, uint64_t total, uint64_t seed)
{
    size_t size = total - offset < CHUNK ? total - offset : CHUNK;

    for (size_t i = 0; i * sizeof *words < size; i++)
        words[i] = (offset / sizeof *words + i) * 0x9e3779b97f4a7c15 + seed * 0xd1342543de82ef95;
    return size;
}

shunt_status pattern_fill(void *data, uint64_t size, uint64_t seed)
{
    uint64_t words[CHUNK / sizeof(uint64_t)];
    shunt_status status = SHUNT_OK;

    for (uint64_t at = 0; at < size && status == SHUNT_OK; at += CHUNK)
        status = shunt_mem_copy((uint8_t *)data + at, words, make_chunk(words, at, size, seed));
    return status;
}

shunt_status pattern_check(const void *data, uint64_t size, uint64_t seed)
{
    uint64_t words[CHUNK / sizeof(uint64_t)], found[CHUNK / sizeof(uint64_t)];

    for (uint64_t at = 0; at < size; at += CHUNK) {
        size_t length = make_chunk(words, at, size, seed);
        shunt_status status = shunt_mem_copy(found, (const uint8_t *)data + at, length);

        if (status != SHUNT_OK)
            return status;
        if (memcmp(found, words, length) != 0)
            return shunt_error(SHUNT_DATA_LOSS,
                               "the bulk differs from its pattern in the %zu bytes from %" PRIu64,
                               length, at);
    }
    return SHUNT_OK;
}
