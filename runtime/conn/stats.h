/* What one worker of a server counts. Only it writes; any worker may read, to answer for all. */
#ifndef CONN_STATS_H
#define CONN_STATS_H

#include <stdatomic.h>

#include <shunt/status.h>

typedef _Atomic uint64_t counter;

/* With one writer this needs no locked instruction. */
static inline void counter_add(counter *count, uint64_t more)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + more,
                          memory_order_relaxed);
}

enum {
    LATENCY_BUCKETS = 29, /* they double, and the last has no end */
    LATENCY_FIRST_BOUND = 256,
    TALLIES_MAX = 24,
    TALLY_NAME_MAX = 32,
};

struct method_stats {
    counter calls;
    shunt_time timed_at; /* the scheduler's time at the last call */
    uint32_t gap, skips; /* calls to leave untimed before the next sample; those still to come */
    counter errors[SHUNT_UNAUTHENTICATED + 1];
    counter latencies[LATENCY_BUCKETS], latency_sum;
};

enum tally_kind {
    TALLY_CONNECTIONS,
    TALLY_LANE_FALLBACKS,
    TALLY_BULK_FALLBACKS
};

struct tally {
    enum tally_kind kind;
    char lane[TALLY_NAME_MAX];
    counter total, ended;
};

/* Zeroed is empty. */
struct stats {
    struct method_stats *_Atomic methods; /* one for each route, from the first connection on */
    counter failed_handshakes, unknown_calls;
    atomic_size_t tally_count; /* publishes their names */
    struct tally tallies[TALLIES_MAX + 1];
};

/* Past TALLIES_MAX it gives one that nobody reads. `lane` must not be a peer's text. */
struct tally *stats_tally(struct stats *stats, enum tally_kind kind, const char *lane);

void stats_add_latency(struct method_stats *stats, shunt_time latency, uint64_t calls);

#endif
