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

void histogram_add(struct histogram *histogram, shunt_time time)
{
    time = time > 0 ? time : 0;
    counter_add(&histogram->counts[min_size(histogram_bucket(time), HISTOGRAM_BUCKETS - 1)], 1);
    counter_add(&histogram->sum, (uint64_t)time);
}
