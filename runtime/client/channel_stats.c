#include "client/channel_stats.h"

#include <stdlib.h>

/* Over this time the rate of ticks is known to a few parts in ten thousand. */
#define CALIBRATION (10 * SHUNT_MS)

enum {
    READING_TRIES = 4,
    READING_US = 2, /* one that takes longer was interrupted */
};

static struct clock_reading read_clock(void)
{
    for (int tries = 1;; tries++) {
        uint64_t tick = cpu_ticks();
        shunt_time time = shunt_now();

        if (cpu_ticks() - tick <= READING_US * cpu_ticks_per_us() || tries == READING_TRIES)
            return (struct clock_reading){time, tick};
    }
}

void channel_stats_init(struct channel_stats *stats)
{
    stats->origin = read_clock();
}

void channel_stats_release(struct channel_stats *stats)
{
    for (size_t i = 0; i < CHANNEL_STATS_CHAINS; i++) {
        for (struct channel_method *at = stats->chains[i], *next; at; at = next) {
            next = at->next;
            free(at);
        }
    }
}

/* Two threads may both add a method. Readers add up by name, so that does no harm. */
struct channel_method *channel_stats_find(struct channel_stats *stats, const shunt_method *method)
{
    struct channel_method *_Atomic *chain =
        &stats->chains[(uintptr_t)method / sizeof *method % CHANNEL_STATS_CHAINS];
    struct channel_method *found = *chain;

    while (found && found->method != method)
        found = found->next;
    if (found)
        return found;
    found = calloc(1, sizeof *found);
    if (!found)
        return &stats->unlisted;
    found->method = method;
    while (!atomic_compare_exchange_weak(chain, &found->next, found))
        continue;
    return found;
}

/* Processors may differ a little in their ticks, so a call can seem to end before it began. */
void channel_stats_add_ticks(const struct channel_stats *stats, struct channel_method *method,
                             uint64_t ticks)
{
    struct clock_reading now = read_clock();
    shunt_time age = now.time - stats->origin.time;
    uint64_t age_in_ticks = now.tick - stats->origin.tick;

    if (ticks > age_in_ticks || (int64_t)age_in_ticks <= 0) {
        histogram_add(&method->calls.latency, 0);
        return;
    }

    double length = (double)age / (double)age_in_ticks;
    histogram_add(&method->calls.latency, (shunt_time)((double)ticks * length));
    if (age >= CALIBRATION) {
        method->tick_length = (uint64_t)(length * (1 << TICK_LENGTH_SHIFT));
        method->tick_limit = (uint64_t)((double)SHUNT_SECOND / length);
    }
}
