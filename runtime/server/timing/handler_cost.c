#include "server/timing/handler_cost.h"

#include <string.h>

enum {
    SLOW_FOR_MAX = 4096,
    /*
     * The part of a call's wait that is allowed for its answer to reach a client that is as loaded.
     */
    RETURN_SHARE = 32,
    OVERLOADED_RETURN_SHARE = 4,
};

#define SLOW (50 * SHUNT_US)
#define FLUSH_WORTH (16 * SHUNT_US) /* of a slow run, for each later call's own flush */
#define SAMPLES_LAST SHUNT_SECOND

bool handler_cost_add(struct handler_cost *cost, shunt_time start, shunt_time end)
{
    shunt_time slow_for =
        end - start < SLOW ? 0 : time_min((end - start) / FLUSH_WORTH, SLOW_FOR_MAX);

    if (start - cost->sampled_at > SAMPLES_LAST)
        memset(cost->samples, 0, sizeof cost->samples);
    cost->samples[cost->next++ % COST_SAMPLES] = end - start;
    cost->sampled_at = end;
    if (slow_for >= cost->slow_for)
        cost->slow_for = (uint32_t)slow_for;
    else
        cost->slow_for--;

    bool is_quick = end - start < SLOW;
    for (size_t i = 0; i < COST_SAMPLES && !is_quick; i++)
        is_quick = end - start < cost->samples[i] / 8;
    return is_quick;
}

/* In a lasting overload there are always fresher calls, so a wide margin costs nothing. */
static shunt_time return_margin(const struct handler_cost *cost, shunt_time arrived_at,
                                shunt_time waited)
{
    bool came_amid_refusals =
        cost->refusing_since <= arrived_at && cost->refused_at >= arrived_at - waited;

    return waited / (came_amid_refusals ? OVERLOADED_RETURN_SHARE : RETURN_SHARE);
}

/*
 * A wrong estimate cannot last. One slow run counts for nothing. A call is judged by the slow runs
 * only when it has waited for longer than it has left, and by the quickest only while more waits on
 * its connection, so the last call of a queue runs and is measured.
 */
static bool is_too_late(const struct handler_cost *cost, shunt_time arrived_at, shunt_time now,
                        shunt_time deadline, enum rivals rivals)
{
    shunt_time left = time_subtract(deadline, now), waited = now - arrived_at;
    shunt_time least = SHUNT_FOREVER, most = 0, second = 0;

    if (now - cost->sampled_at > SAMPLES_LAST)
        return false;
    for (size_t i = 0; i < COST_SAMPLES; i++) {
        shunt_time sample = cost->samples[i];

        least = time_min(least, sample);
        if (sample > second)
            second = time_min(sample, most);
        if (sample > most)
            most = sample;
    }
    if (rivals == RIVALS_ON_ITS_CONNECTION && left < least + least / 8)
        return true;
    return left < waited &&
           left < second + second / 4 +
                      (rivals != RIVALS_NONE ? return_margin(cost, arrived_at, waited) : 0);
}

bool handler_cost_refuses(struct handler_cost *cost, shunt_time arrived_at, shunt_time now,
                          shunt_time deadline, enum rivals rivals)
{
    if (!is_too_late(cost, arrived_at, now, deadline, rivals))
        return false;
    if (cost->refused_at < arrived_at - (now - arrived_at))
        cost->refusing_since = now;
    cost->refused_at = now;
    return true;
}
