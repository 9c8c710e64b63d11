#include "bench/common/histogram.h"

enum {
    PRECISION_BITS = 7,
    PER_DOUBLING = 1 << PRECISION_BITS
};

static size_t bucket_of(uint64_t time)
{
    unsigned shift = 63 - (unsigned)__builtin_clzll(time | PER_DOUBLING) - PRECISION_BITS;
    size_t bucket = (size_t)shift * PER_DOUBLING + (time >> shift);

    return bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1;
}

static shunt_time middle_of(size_t bucket)
{
    size_t shift = bucket < PER_DOUBLING ? 0 : bucket / PER_DOUBLING - 1;

    return (shunt_time)(((bucket - shift * PER_DOUBLING) << shift) + ((size_t)1 << shift) / 2);
}

void histogram_add(struct histogram *histogram, shunt_time time, uint64_t weight)
{
    time = time < 0 ? 0 : time;
    histogram->buckets[bucket_of((uint64_t)time)] += weight;
    histogram->total += (double)time * (double)weight;
}

/* The time that has `rank` others before it. */
static shunt_time time_at(const struct histogram *histogram, uint64_t rank)
{
    size_t bucket = 0;

    for (; bucket < HISTOGRAM_BUCKETS - 1 && rank >= histogram->buckets[bucket]; bucket++)
        rank -= histogram->buckets[bucket];
    return middle_of(bucket);
}

struct summary histogram_summarise(const struct histogram *histogram)
{
    uint64_t count = 0;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += histogram->buckets[i];
    if (count == 0)
        return (struct summary){0};
    return (struct summary){
        histogram->total / (double)count,       time_at(histogram, count / 2),
        time_at(histogram, count * 9 / 10),     time_at(histogram, count * 99 / 100),
        time_at(histogram, count * 999 / 1000), time_at(histogram, count - 1)};
}

static shunt_time limit_of(size_t bin)
{
    static const shunt_time steps[] = {10, 15, 20, 30, 50, 70};
    shunt_time limit = steps[bin % 6];

    for (size_t power = bin / 6; power > 0; power--)
        limit *= 10;
    return limit;
}

size_t histogram_bins(const struct histogram *histogram, struct bin bins[BINS_MAX])
{
    size_t count = 0, bin = 0;

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (histogram->buckets[i] == 0)
            continue;
        while (count == 0 && limit_of(bin) < middle_of(i))
            bin++;
        while (count == 0 || bins[count - 1].limit < middle_of(i))
            bins[count++] = (struct bin){.limit = limit_of(bin++)};
        bins[count - 1].count += histogram->buckets[i];
    }
    return count;
}
