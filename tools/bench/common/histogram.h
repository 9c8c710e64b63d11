/* Times in buckets that are under 1% wide, so that those of several clients can be added up. */
#ifndef BENCH_HISTOGRAM_H
#define BENCH_HISTOGRAM_H

#include <shunt/types.h>

enum {
    HISTOGRAM_BUCKETS = 44 * 128 /* up to 13 days */
};

struct histogram {
    uint64_t buckets[HISTOGRAM_BUCKETS];
    double total;
};

void histogram_add(struct histogram *histogram, shunt_time time, uint64_t weight);

struct summary {
    double mean;
    shunt_time p50, p99, p999, max;
};

/* All zero if it is empty. */
struct summary histogram_summarise(const struct histogram *histogram);

#endif
