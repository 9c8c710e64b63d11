/* A payload's bytes, in whichever field they are. */
#ifndef SOAK_PEERS_PAYLOAD_H
#define SOAK_PEERS_PAYLOAD_H

#include "soak.shunt.h"
#include "support/harness.h"

static inline soak_Payload payload_of(uint64_t seed, const void *data, size_t size, bool is_bulk)
{
    soak_Payload payload = {.seed = seed, .size = size};

    if (is_bulk)
        payload.bulk = shunt_bulk_of(data, size);
    else
        payload.plain = shunt_bytes_of(data, size);
    return payload;
}

static inline shunt_bytes payload_bytes(const soak_Payload *payload)
{
    CHECK(payload->plain.size == 0 || payload->bulk.size == 0);
    return payload->bulk.size ? shunt_bytes_of(payload->bulk.data, payload->bulk.size)
                              : payload->plain;
}

#endif
