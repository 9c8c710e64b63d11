/* The bytes that are echoed. They start with their call's number twice, as far as that fits. */
#ifndef BENCH_PAYLOAD_H
#define BENCH_PAYLOAD_H

#include <stdlib.h>

#include "bench/common/bench.h"

#define WRONG_ECHO "a reply differs from its request"

/* Written and read whole: a load that spans two recent stores waits until all have landed. */
typedef uint64_t stamp __attribute__((vector_size(16)));

struct payload {
    uint8_t *bytes; /* for its owner to free */
    size_t size;
};

static inline struct payload payload_new(size_t size)
{
    struct payload payload = {or_exit(malloc(size + sizeof(stamp))), size};

    for (size_t i = 0; i < size; i++)
        payload.bytes[i] = (uint8_t)(i * 131 + (i >> 8));
    return payload;
}

static inline shunt_bench_Payload payload_stamp(struct payload *payload, uint64_t number)
{
    memcpy(payload->bytes, &(stamp){number, number}, sizeof(stamp));
    return (shunt_bench_Payload){.data = shunt_bytes_of(payload->bytes, payload->size)};
}

/* For a few words, a call of memcmp() would be a tenth of all that is measured. */
static inline bool is_same(const void *a, const void *b, size_t size)
{
    return size == sizeof(stamp) ? memcmp(a, b, sizeof(stamp)) == 0 : memcmp(a, b, size) == 0;
}

static inline bool payload_is_echoed(const struct payload *payload, uint64_t number,
                                     shunt_bytes echo)
{
    const uint64_t start[] = {number, number};

    if (echo.size != payload->size)
        return false;
    if (echo.size < sizeof start)
        return echo.size == 0 || memcmp(echo.data, start, echo.size) == 0;
    return memcmp(echo.data, start, sizeof start) == 0 &&
           is_same(echo.data + sizeof start, payload->bytes + sizeof start,
                   echo.size - sizeof start);
}

#endif
