/* Payloads whose every byte follows from a seed. */
#ifndef SOAK_PAYLOAD_H
#define SOAK_PAYLOAD_H

#include <inttypes.h>

#include "soak.shunt.h"
#include "support/harness.h"
#include "support/pattern.h"

enum {
    STREAM_MESSAGE_MAX = 64 << 10
};

static inline soak_Payload payload_fill(uint8_t *buffer, uint64_t seed, size_t size, bool is_bulk)
{
    soak_Payload payload = {.seed = seed, .size = size};

    for (size_t i = 0; i < size; i++)
        buffer[i] = pattern_at(seed, i);
    if (is_bulk)
        payload.bulk = shunt_bulk_of(buffer, size);
    else
        payload.plain = shunt_bytes_of(buffer, size);
    return payload;
}

/* A wrong byte ends the process, and with it the run. */
static inline void payload_check(const soak_Payload *payload)
{
    if (payload->plain.size + payload->bulk.size != payload->size ||
        !pattern_matches(payload->plain, payload->seed) ||
        !pattern_matches(shunt_bytes_of(payload->bulk.data, payload->bulk.size), payload->seed))
        test_fail(__FILE__, __LINE__, "wrong bytes in payload %" PRIu64 ", of %" PRIu64 " bytes",
                  payload->seed, payload->size);
}

#endif
