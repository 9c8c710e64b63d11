/*
 * Timers that judge a peer. They do not count the worker's absence: the time in which it was held
 * up by a callback, stopped, or not progressed, and so could not do its own part.
 */
#ifndef SCHED_TIMEOUT_H
#define SCHED_TIMEOUT_H

#include "sched/scheduler.h"

/*
 * So much of any gap between two polls counts, so that a worker that is always slow still judges.
 */
#define ATTENTION_SPAN (10 * SHUNT_MS)

/* Zero it and set `timer.fire`, which must begin with timeout_has_expired(). */
struct timeout {
    struct timer timer;
    shunt_time absence; /* the worker's, as far as it has been made up for */
};

/* The worker's absence, with that since it last attended. A sleep is none. */
static inline shunt_time absence_at(const struct scheduler *scheduler, shunt_time now)
{
    shunt_time attended_at = scheduler->attended_at, gap = attended_at ? now - attended_at : 0;

    return scheduler->absence + (gap > ATTENTION_SPAN ? gap - ATTENTION_SPAN : 0);
}

static inline void timeout_start(struct scheduler *scheduler, struct timeout *timeout,
                                 shunt_time delay)
{
    timer_start(scheduler, &timeout->timer, delay);
    timeout->absence = absence_at(scheduler, scheduler->now);
}

/* False if the peer is owed more time, for which it has then been started again. */
static inline bool timeout_has_expired(struct scheduler *scheduler, struct timeout *timeout)
{
    shunt_time owed = scheduler->absence - timeout->absence;

    if (owed <= 0)
        return true;
    timeout->absence = scheduler->absence;
    timer_start_at(scheduler, &timeout->timer, time_add(timeout->timer.when, owed));
    return false;
}

#endif
