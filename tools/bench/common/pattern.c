#include "bench/common/pattern.h"

#include <inttypes.h>

enum {
    WORD = sizeof(uint64_t),
    CHUNK = 256 << 10 /* of a pattern, made on the stack */
};

/* `wanted` is what belongs at `data`, which is `offset` bytes into its value. */
typedef shunt_status (*chunk_fn)(const void *data, const void *wanted, size_t size,
                                 uint64_t offset);

/* No two words of a pattern are the same, so a page in the wrong place shows. */
static shunt_status visit_chunk(const void *data, size_t size, uint64_t offset, uint64_t seed,
                                chunk_fn fn)
{
    uint64_t words[CHUNK / WORD + 1];

    for (size_t i = 0; i * WORD < offset % WORD + size; i++)
        words[i] = (offset / WORD + i) * 0x9e3779b97f4a7c15 + seed * 0xd1342543de82ef95;
    return fn(data, (const uint8_t *)words + offset % WORD, size, offset);
}

static shunt_status visit(shunt_bulk value, uint64_t seed, chunk_fn fn)
{
    const shunt_segment whole = {value.data, value.size};
    const shunt_segment *segment = value.segments ? value.segments : &whole;
    shunt_status status = SHUNT_OK;

    for (uint64_t offset = 0; offset < value.size && status == SHUNT_OK; segment++) {
        for (size_t at = 0; at < segment->size && status == SHUNT_OK; at += CHUNK) {
            size_t size = segment->size - at < CHUNK ? segment->size - at : CHUNK;

            status = visit_chunk((const uint8_t *)segment->data + at, size, offset + at, seed, fn);
        }
        offset += segment->size;
    }
    return status;
}

static shunt_status fill_chunk(const void *data, const void *wanted, size_t size, uint64_t offset)
{
    (void)offset;
    return shunt_mem_copy((void *)data, wanted, size);
}

static shunt_status check_chunk(const void *data, const void *wanted, size_t size, uint64_t offset)
{
    uint8_t found[CHUNK];
    shunt_status status = shunt_mem_copy(found, data, size);

    if (status == SHUNT_OK && memcmp(found, wanted, size) != 0)
        return shunt_error(SHUNT_DATA_LOSS,
                           "the bulk differs from its pattern in the %zu bytes from %" PRIu64, size,
                           offset);
    return status;
}

shunt_status pattern_fill(shunt_bulk value, uint64_t seed)
{
    return visit(value, seed, fill_chunk);
}

shunt_status pattern_check(shunt_bulk value, uint64_t seed)
{
    return visit(value, seed, check_chunk);
}
