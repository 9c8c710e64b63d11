/*
 * Latencies of some of the calls. Reading the clock costs a tenth of a fast call, so only about one
 * call in every few microseconds is timed, at uneven steps that cannot fall in with a rhythm.
 */
#ifndef BENCH_SAMPLES_H
#define BENCH_SAMPLES_H

#include <shunt/types.h>

struct samples {
    shunt_time *times;
    size_t count;
    uint64_t step;      /* calls from one sample to the next, on average */
    uint64_t countdown; /* to the next */
    uint64_t random;
    shunt_time clock_cost; /* what timing nothing gives, and is taken off each sample */
};

/* `call_interval` is the expected time from one call's start to the next one's. Exits on failure.
 */
void samples_init(struct samples *samples, shunt_time call_interval);
void samples_release(struct samples *samples);

void samples_rewind(struct samples *samples);

/* Whether to time the call that is about to start. */
static inline bool samples_want(struct samples *samples)
{
    if (--samples->countdown > 0)
        return false;
    samples_rewind(samples);
    return true;
}

void samples_add(struct samples *samples, shunt_time time);

struct summary {
    double mean;
    shunt_time p50, p99, p999;
};

/* All zero if there are no samples. Sorts them. */
struct summary samples_summarise(struct samples *samples);

#endif
