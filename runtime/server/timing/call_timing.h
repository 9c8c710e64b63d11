/*
 * Counts a server's calls into their methods' histograms, each exactly once.
 *
 * Reading the clock twice would be a large part of a quick call. So amid a run of calls most start
 * untimed, with `stands_for` 0. If such a call ends inside its handler, and the processor's ticks
 * show that it was quick, it counts as the method's last sample did. Otherwise it is timed after
 * all, from the scheduler's time at its arrival.
 */
#ifndef SERVER_TIMING_CALL_TIMING_H
#define SERVER_TIMING_CALL_TIMING_H

#include "server/server_conn.h"

/*
 * The scheduler's time stands still between polls of descriptors. The first call after each is
 * timed for itself, so every call of a quiet method is, and of the others a random few.
 */
static inline bool call_timing_is_due(const struct method_stats *stats,
                                      const struct scheduler *scheduler)
{
    return stats->timed_at != scheduler->now || stats->skips == 0;
}

void call_timing_start(shunt_request *rq, struct method_stats *stats);

/* For an untimed call that has to wait for its handler. */
void call_timing_start_waiting(shunt_request *rq);

/* For an untimed call that outlasts its handler. */
void call_timing_start_late(shunt_request *rq);

/* The handler of a timed call is about to run on the worker. */
void call_timing_note_handler(const shunt_request *rq, shunt_time now);

/* `reply_size` is what has not been counted as sent yet. */
void call_timing_stop(shunt_request *rq, size_t reply_size);

/* The same for an untimed call that was quick. False, with nothing done, for any other. */
static ALWAYS_INLINE bool call_timing_stop_untimed(shunt_request *rq, size_t reply_size)
{
    struct method_stats *stats = rq->conn->conns->stats.untimed;

    if (unlikely(rq->stands_for || cpu_ticks() >= stats->slow_tick))
        return false;
    counter_add(&stats->served.sent, reply_size);
    counter_add(&stats->served.latency.counts[stats->sample_bucket], 1);
    counter_add(&stats->queue_time.counts[0], 1);
    return true;
}

/* The request must have a method. */
static inline struct call_stats *request_stats(const shunt_request *rq)
{
    return &server_conn_set_stats_of(rq->conn->conns, rq->entry)->served;
}

#endif
