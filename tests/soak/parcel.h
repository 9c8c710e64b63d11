/* Payloads whose every byte follows from a seed. */
#ifndef SOAK_PARCEL_H
#define SOAK_PARCEL_H

#include <inttypes.h>

#include "soak.shunt.h"
#include "support/harness.h"
#include "support/pattern.h"

enum {
    STREAM_MESSAGE_MAX = 64 << 10
};

static inline soak_Parcel parcel_fill(uint8_t *buffer, uint64_t seed, size_t size, bool is_bulk)
{
    soak_Parcel parcel = {.seed = seed, .size = size};

    for (size_t i = 0; i < size; i++)
        buffer[i] = pattern_at(seed, i);
    if (is_bulk)
        parcel.bulk = shunt_bulk_of(buffer, size);
    else
        parcel.plain = shunt_bytes_of(buffer, size);
    return parcel;
}

/* A wrong byte ends the process, and with it the run. */
static inline void parcel_check(const soak_Parcel *parcel)
{
    if (parcel->plain.size + parcel->bulk.size != parcel->size ||
        !pattern_matches(parcel->plain, parcel->seed) ||
        !pattern_matches(shunt_bytes_of(parcel->bulk.data, parcel->bulk.size), parcel->seed))
        test_fail(__FILE__, __LINE__, "wrong bytes in parcel %" PRIu64 ", of %" PRIu64 " bytes",
                  parcel->seed, parcel->size);
}

#endif
