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
    LANE_COUNTERS_MAX = 24,
    LANE_COUNTER_NAME_MAX = 32,
    PORT_COUNTERS_MAX = 32,
    PORT_NAME_MAX = 64,
};

struct method_stats {
    counter calls;
    shunt_time timed_at; /* the scheduler's time at the last call */
    uint32_t gap, skips; /* calls to leave untimed before the next sample; those still to come */
    counter errors[SHUNT_UNAUTHENTICATED + 1];
    counter latencies[LATENCY_BUCKETS], latency_sum;
};

enum lane_counter_kind {
    LANE_COUNTER_CONNECTIONS,
    LANE_COUNTER_LANE_FALLBACKS,
    LANE_COUNTER_BULK_FALLBACKS
};

struct lane_counter {
    enum lane_counter_kind kind;
    char lane[LANE_COUNTER_NAME_MAX];
    counter total, ended;
};

struct port_counter {
    char port[PORT_NAME_MAX];
    counter sent, received;
    counter up, down; /* rails of open connections */
};

/* Zeroed is empty. */
struct stats {
    struct method_stats *_Atomic methods; /* one for each method, from the first connection on */
    counter failed_handshakes, unknown_calls;
    atomic_size_t lane_counter_count; /* publishes their names */
    struct lane_counter lane_counters[LANE_COUNTERS_MAX + 1];
    atomic_size_t port_counter_count; /* likewise */
    struct port_counter port_counters[PORT_COUNTERS_MAX + 1];
};

/* Past LANE_COUNTERS_MAX it gives one that nobody reads. `lane` must not be a peer's text. */
struct lane_counter *stats_lane_counter(struct stats *stats, enum lane_counter_kind kind,
                                        const char *lane);

/* The same for a local port, and PORT_COUNTERS_MAX. */
struct port_counter *stats_port_counter(struct stats *stats, const char *port);

void stats_add_latency(struct method_stats *stats, shunt_time latency, uint64_t calls);

#endif
