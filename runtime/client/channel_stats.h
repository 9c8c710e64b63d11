/*
 * What a channel counts, by method. The owner of its worker writes, and any thread may read. Calls
 * are timed by the processor's ticks, whose rate is measured against the clock.
 */
#ifndef CLIENT_CHANNEL_STATS_H
#define CLIENT_CHANNEL_STATS_H

#include <shunt/stub.h>

#include "conn/stats.h"

enum {
    CHANNEL_STATS_CHAINS = 32,
    TICK_LENGTH_SHIFT = 20,
};

struct channel_method {
    struct call_stats calls;
    uint64_t tick_length;            /* in nanoseconds, shifted up */
    uint64_t tick_limit;             /* below which that may be used; 0 until it is known well */
    counter unstarted[STATUS_COUNT]; /* by status; any thread adds, and they are not in `calls` */
    const shunt_method *method;
    struct channel_method *next;
};

struct clock_reading {
    shunt_time time;
    uint64_t tick;
};

struct channel_stats {
    struct channel_method *_Atomic chains[CHANNEL_STATS_CHAINS]; /* only ever added to */
    struct clock_reading origin;
    struct channel_method unlisted; /* for want of memory; nobody reads it */
};

/* For one that is zeroed. */
void channel_stats_init(struct channel_stats *stats);
void channel_stats_release(struct channel_stats *stats);

/* Any thread. It allocates at a method's first use. */
struct channel_method *channel_stats_find(struct channel_stats *stats, const shunt_method *method);

/* For a call that took more ticks than `tick_limit`. */
void channel_stats_add_ticks(const struct channel_stats *stats, struct channel_method *method,
                             uint64_t ticks);

#endif
