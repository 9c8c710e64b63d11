/* The bytes that are echoed. They start with their call's number, as far as that fits. */
#ifndef BENCH_PAYLOAD_H
#define BENCH_PAYLOAD_H

#include <stdlib.h>

#include "bench.h"

#define WRONG_ECHO "a reply differs from its request"

struct payload {
    uint8_t *bytes; /* for its owner to free */
    size_t size;
};

static inline struct payload payload_new(size_t size)
{
    struct payload payload = {or_exit(malloc(size + sizeof(uint64_t))), size};

    for (size_t i = 0; i < size; i++)
        payload.bytes[i] = (uint8_t)(i * 131 + (i >> 8));
    return payload;
}

static inline shunt_bench_Payload payload_stamp(struct payload *payload, uint64_t number)
{
    memcpy(payload->bytes, &number, sizeof number);
    return (shunt_bench_Payload){.data = shunt_bytes_of(payload->bytes, payload->size)};
}

/* For a few words, a call of memcmp() would be a tenth of all that is measured. */
static inline bool is_same(const uint8_t *a, const uint8_t *b, size_t size)
{
    if (size < 16 || size > 32)
        return memcmp(a, b, size) == 0;
    return memcmp(a, b, 16) == 0 && memcmp(a + size - 16, b + size - 16, 16) == 0;
}

static inline bool payload_is_echoed(const struct payload *payload, uint64_t number,
                                     shunt_bytes echo)
{
    size_t stamp = sizeof number;

    if (echo.size != payload->size)
        return false;
    if (echo.size < stamp)
        return echo.size == 0 || memcmp(echo.data, &number, echo.size) == 0;
    return memcmp(echo.data, &number, stamp) == 0 &&
           is_same(echo.data + stamp, payload->bytes + stamp, echo.size - stamp);
}

#endif
