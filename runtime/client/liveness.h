/*
 * Whether a server still answers. A client probes the connection every PROBE_INTERVAL, and any
 * frame counts as the answer. A server's worker answers a probe itself, whatever calls it holds.
 */
#ifndef CLIENT_LIVENESS_H
#define CLIENT_LIVENESS_H

#include "sched/scheduler.h"

/* Longer than the second of quiet after which an shm lane gives its pages back. */
#define PROBE_INTERVAL (1500 * SHUNT_MS)
#define PROBE_TIMEOUT (2 * SHUNT_SECOND)

struct client_conn;
struct shunt_lane_events;

enum liveness_state {
    LIVENESS_ANSWERED,
    LIVENESS_PROBING,
    LIVENESS_OVERDUE, /* PROBE_TIMEOUT has passed, but it may be this worker that was held up */
    LIVENESS_SILENT   /* and the worker has had time to read since */
};

/* Zeroed, it never probes. */
struct liveness {
    enum liveness_state state;
    bool is_probe_unsent; /* the lane had no room */
    shunt_time probed_at;
    uint64_t written;                       /* the outbox's count at that time */
    const struct shunt_lane_events *events; /* the client_conn's own, which a probe replaces */
    struct timer timer;
};

/* A change to or from OVERDUE and SILENT has the call_queue review its connections. */
void liveness_start(struct client_conn *conn);

/* It counts as answering from now on. */
void liveness_stop(struct client_conn *conn);

static inline bool liveness_is_doubtful(const struct liveness *liveness)
{
    return liveness->state >= LIVENESS_OVERDUE;
}

#endif
