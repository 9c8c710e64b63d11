/*
 * Turns a client's deadline into an instant here, so that time in queues counts against it.
 *
 * Every (arrival - sending) is the clocks' offset plus a delay, so the least one seen is the best
 * bound on the offset, and errs towards a later deadline. It is allowed to grow with time, as the
 * clocks may drift apart.
 */
#ifndef SERVER_PEER_CLOCK_H
#define SERVER_PEER_CLOCK_H

#include "base/clock.h"

enum {
    PEER_CLOCK_DRIFT = 1024
}; /* one part in this: NTP slews by at most half of that */

/* Zeroed, it stands for a peer that shares this clock. */
struct peer_clock {
    shunt_time offset;
    shunt_time sampled_at;
};

static inline void peer_clock_reset(struct peer_clock *clock, shunt_time sent_at, shunt_time now)
{
    clock->offset = time_subtract(now, sent_at);
    clock->sampled_at = now;
}

static inline void peer_clock_sample(struct peer_clock *clock, shunt_time sent_at, shunt_time now)
{
    if (time_subtract(now, sent_at) <= clock->offset) {
        peer_clock_reset(clock, sent_at, now);
        return;
    }

    shunt_time drift = (now - clock->sampled_at) / PEER_CLOCK_DRIFT;
    clock->offset = time_min(time_add(clock->offset, drift), time_subtract(now, sent_at));
    clock->sampled_at += drift * PEER_CLOCK_DRIFT;
}

static inline shunt_time peer_clock_to_local(const struct peer_clock *clock, shunt_time instant)
{
    return time_add(instant, clock->offset);
}

#endif
