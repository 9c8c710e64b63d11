/* Patterned memory for bulk fields, of each kind and in any number of segments. */
#ifndef TESTS_TEST_BUFFER_H
#define TESTS_TEST_BUFFER_H

#include <shunt/bulk.h>

#include "bulk_service.shunt.h"

/* The pattern with seed S, from byte N on, is the one with seed S + N. It repeats after a prime. */
void fill_pattern(void *data, size_t size, uint64_t seed);
bool has_pattern(const void *data, size_t size, uint64_t seed);

/* Fills memory with a byte that no pattern has. */
void poison(void *data, size_t size);
bool is_poisoned(const void *data, size_t size);

struct test_buffer {
    shunt_bulk bulk;
    uint8_t *room; /* the segments lie in it last to first, with gaps; some are empty */
    size_t room_size;
    bulk_Memory memory;
};

/* Poisoned memory to read into. With no `segments` it is a single range. The seed cuts them. */
struct test_buffer test_buffer_blank(bulk_Memory memory, size_t size, size_t segments,
                                     uint64_t seed);

/* The same, holding the pattern. */
struct test_buffer test_buffer_new(bulk_Memory memory, size_t size, size_t segments, uint64_t seed);

/* Whether it holds the pattern, and the gaps around its segments are untouched. */
bool test_buffer_holds(const struct test_buffer *buffer, uint64_t seed);

void test_buffer_poison(const struct test_buffer *buffer);

/* Poisons it first, so that a peer which still reads it gets wrong bytes. */
void test_buffer_free(struct test_buffer *buffer);

/*
 * A range of over 4 GiB that takes little memory. Each tile starts with a page of its own, which
 * holds the pattern seeded by the tile's number; the rest of every tile is the same memory.
 */
#define VAST_TILE ((size_t)8 << 20)
#define VAST_SIZE (((size_t)4 << 30) + 2 * VAST_TILE)

uint8_t *vast_new(bool is_blank);
bool vast_holds(const uint8_t *vast);
void vast_free(uint8_t *vast);

/*
 * Sums up all the values of a message, and where they are. It waits to read any that came as a size
 * only. A message and its faithful copy have the same digest.
 */
uint64_t load_digest(const bulk_Load *load);

/* Checks a received value against the pattern, and reads it first if it came as a size only. */
bool value_holds(const shunt_bulk *value, uint64_t seed);

#endif
