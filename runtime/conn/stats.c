#include "conn/stats.h"

#include <stdio.h>

#include "base/compiler.h"

struct lane_counter *stats_lane_counter(struct stats *stats, enum lane_counter_kind kind,
                                        const char *lane)
{
    struct lane_counter *lane_counter = stats->lane_counters,
                        *end = lane_counter + stats->lane_counter_count;

    while (lane_counter < end &&
           (lane_counter->kind != kind || strcmp(lane_counter->lane, lane) != 0))
        lane_counter++;
    if (lane_counter == end && stats->lane_counter_count < LANE_COUNTERS_MAX) {
        lane_counter->kind = kind;
        snprintf(lane_counter->lane, sizeof lane_counter->lane, "%s", lane);
        stats->lane_counter_count++;
    }
    return lane_counter;
}

struct port_counter *stats_port_counter(struct stats *stats, const char *port)
{
    struct port_counter *found = stats->port_counters, *end = found + stats->port_counter_count;

    while (found < end && strncmp(found->port, port, sizeof found->port - 1) != 0)
        found++;
    if (found == end && stats->port_counter_count < PORT_COUNTERS_MAX) {
        snprintf(found->port, sizeof found->port, "%s", port);
        stats->port_counter_count++;
    }
    return found;
}

void stats_add_latency(struct method_stats *stats, shunt_time latency, uint64_t calls)
{
    uint64_t steps = latency > 0 ? (uint64_t)(latency - 1) / LATENCY_FIRST_BOUND : 0;
    size_t bucket = steps ? (size_t)(64 - __builtin_clzll(steps)) : 0;

    counter_add(&stats->latencies[min_size(bucket, LATENCY_BUCKETS - 1)], calls);
    counter_add(&stats->latency_sum, (uint64_t)latency * calls);
}
