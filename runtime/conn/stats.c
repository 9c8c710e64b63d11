#include "conn/stats.h"

#include <stdio.h>

#include "base/compiler.h"

struct tally *stats_tally(struct stats *stats, enum tally_kind kind, const char *lane)
{
    struct tally *tally = stats->tallies, *end = tally + stats->tally_count;

    while (tally < end && (tally->kind != kind || strcmp(tally->lane, lane) != 0))
        tally++;
    if (tally == end && stats->tally_count < TALLIES_MAX) {
        tally->kind = kind;
        snprintf(tally->lane, sizeof tally->lane, "%s", lane);
        stats->tally_count++;
    }
    return tally;
}

void stats_add_latency(struct method_stats *stats, shunt_time latency, uint64_t calls)
{
    uint64_t steps = latency > 0 ? (uint64_t)(latency - 1) / LATENCY_FIRST_BOUND : 0;
    size_t bucket = steps ? (size_t)(64 - __builtin_clzll(steps)) : 0;

    counter_add(&stats->latencies[min_size(bucket, LATENCY_BUCKETS - 1)], calls);
    counter_add(&stats->latency_sum, (uint64_t)latency * calls);
}
