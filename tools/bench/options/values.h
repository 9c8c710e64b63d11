/* The values of options. `option` names one for the error, with which these exit. */
#ifndef BENCH_VALUES_H
#define BENCH_VALUES_H

#include "bench/common/bench.h"

enum {
    SERIES_MAX = 64
};

struct series {
    uint64_t values[SERIES_MAX];
    size_t count;
};

/* K, M and G are powers of `unit`. */
struct range {
    uint64_t least, most, unit;
};

uint64_t parse_whole(const char *option, const char *text, struct range range);

/* Items between commas, each a number or FROM..TO, which doubles. */
struct series parse_series(const char *option, const char *text, struct range range);

shunt_time parse_seconds(const char *option, const char *text);

/* Returns its place among the words, which end with NULL. */
unsigned parse_choice(const char *option, const char *text, const char *const words[]);

#endif
