/* Makes a pair_Data of a given shape at one end, and checks every byte of it at the other. */
#ifndef TESTS_RELEASED_VALUES_H
#define TESTS_RELEASED_VALUES_H

#include "pair.shunt.h"

#define KIB 1024U
#define MIB (1024 * KIB)
#define MAX_VALUE_SIZE (8 * MIB + 1)
#define MAX_SEED (64 * KIB)

/* Its bytes last as long as the process, and never change. The arena holds the rest. */
pair_Data data_new(const pair_Shape *shape, shunt_arena *arena);

bool has_pattern(shunt_bytes bytes, uint32_t seed);

/* Whether it is what its shape says. It waits to read values that came as sizes only. */
bool is_intact(const pair_Data *data);

/* How the last value came, or "" if there is none. */
const char *way_of(const pair_Data *data);

#endif
