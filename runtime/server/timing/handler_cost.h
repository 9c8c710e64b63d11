/* How long a method's handler has lately kept its worker, and what follows from that. */
#ifndef SERVER_TIMING_HANDLER_COST_H
#define SERVER_TIMING_HANDLER_COST_H

#include "base/clock.h"

enum {
    COST_SAMPLES = 8
};

/* Zeroed is unknown. */
struct handler_cost {
    shunt_time samples[COST_SAMPLES];
    shunt_time sampled_at;
    shunt_time refusing_since, refused_at; /* of the latest run of refusals */
    uint32_t next;
    uint32_t slow_for; /* so many more calls are expected to be slow */
};

/* Returns whether the run was quick, in itself or beside the others. */
bool handler_cost_add(struct handler_cost *cost, shunt_time start, shunt_time end);

/* Whether finished answers should leave before the handler starts. */
static inline bool handler_cost_may_be_slow(const struct handler_cost *cost)
{
    return cost->slow_for > 0 || cost->sampled_at == 0;
}

/* What other work is waiting. */
enum rivals {
    RIVALS_NONE,
    RIVALS_ELSEWHERE,
    RIVALS_ON_ITS_CONNECTION,
};

/* Whether to refuse a call that has had to wait, since it would be answered after its deadline. */
bool handler_cost_refuses(struct handler_cost *cost, shunt_time arrived_at, shunt_time now,
                          shunt_time deadline, enum rivals rivals);

#endif
