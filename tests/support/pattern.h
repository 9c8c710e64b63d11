/* Bytes that a test can make at one end and check at the other. */
#ifndef TESTS_PATTERN_H
#define TESTS_PATTERN_H

#include <stdlib.h>

#include <shunt/types.h>

static inline uint8_t pattern_at(uint64_t seed, size_t index)
{
    return (uint8_t)((index + seed) * 0x9e3779b97f4a7c15U >> 56);
}

/* Free its `data` with pattern_free(). */
static inline shunt_bytes pattern_new(uint64_t seed, size_t size)
{
    uint8_t *data = malloc(size + 1);

    if (!data)
        abort();
    for (size_t i = 0; i < size; i++)
        data[i] = pattern_at(seed, i);
    return shunt_bytes_of(data, size);
}

static inline void pattern_free(shunt_bytes bytes)
{
    free((void *)bytes.data);
}

static inline bool pattern_matches(shunt_bytes bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes.size; i++)
        if (bytes.data[i] != pattern_at(seed, i))
            return false;
    return true;
}

/* A seeded generator for property tests. The state must not be 0. */
static inline uint64_t next_random(uint64_t *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

#endif
