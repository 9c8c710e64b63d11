/* What one worker counts. Only it writes; any thread may read, to answer for all. */
#ifndef CONN_STATS_H
#define CONN_STATS_H

#include <stdatomic.h>

#include <shunt/status.h>

#include "base/cpu.h"

typedef _Atomic uint64_t counter;

/* With one writer this needs no locked instruction. */
static inline void counter_add(counter *count, uint64_t more)
{
    cpu_add(count, more);
}

enum {
    STATUS_COUNT = SHUNT_UNAUTHENTICATED + 1,
    HISTOGRAM_BUCKETS = 37, /* they double up to 2.4 hours, and the last has no end */
    HISTOGRAM_FIRST_BOUND = 256,
    LANE_COUNTERS_MAX = 24,
    LANE_COUNTER_NAME_MAX = 32,
    PORT_COUNTERS_MAX = 32,
    PORT_NAME_MAX = 64,
};

struct histogram {
    counter counts[HISTOGRAM_BUCKETS], sum;
};

/* One method's, at either end. A call has ended once it is in `latency`. */
struct call_stats {
    counter begun;
    counter sent, received; /* the bytes of messages, with their metadata and bulk */
    struct histogram latency;
    counter errors[STATUS_COUNT];
};

/* A server's; see server/timing/call_timing.h. */
struct method_stats {
    shunt_time timed_at; /* the scheduler's time at the last call, or 0 to have the next timed */
    uint64_t slow_tick;  /* from which an untimed call is no longer quick */
    uint32_t skips;      /* calls to leave untimed before the next sample */
    size_t sample_bucket;
    struct call_stats served;
    shunt_time run_began_at, sample;
    uint64_t summed_count; /* of `sample_bucket`, as far as the sum has it */
    struct histogram queue_time;
    counter calls, errors[STATUS_COUNT]; /* that the gRPC lane has failed with no request made */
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
    struct method_stats *untimed;         /* of the last call that started so */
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

/* The bucket of a time that is not negative, and is within the last bound. */
static inline size_t histogram_bucket(shunt_time time)
{
    return (size_t)(63U ^ (unsigned)__builtin_clzll((uint64_t)time | (HISTOGRAM_FIRST_BOUND - 1))) -
           (size_t)__builtin_ctz(HISTOGRAM_FIRST_BOUND / 2);
}

/* Takes any time. */
void histogram_add(struct histogram *histogram, shunt_time time);

static inline void call_stats_add_error(struct call_stats *stats, unsigned status)
{
    counter_add(&stats->errors[status < STATUS_COUNT ? status : SHUNT_UNKNOWN], 1);
}

#endif
