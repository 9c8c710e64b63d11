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
    shunt_time p50, p90, p99, p999, max;
};

/* All zero if it is empty. */
struct summary histogram_summarise(const struct histogram *histogram);

/* The times above the bin before, up to and including `limit`. */
struct bin {
    shunt_time limit;
    uint64_t count;
};

enum {
    BINS_MAX = 96
};

/*
 * For people: six bins to each power of ten, with round limits that are the same in every run. They
 * go from the first that has a time to the last. Returns how many those are.
 */
size_t histogram_bins(const struct histogram *histogram, struct bin bins[BINS_MAX]);

#endif
