/*
 * An open loop. Each call has its time on a fixed schedule, and is timed from then and not from
 * when it could be sent. So a stall counts against every call that it held up, as it would for
 * users who do not wait for each other; a closed loop would count it once.
 */
#ifndef BENCH_SCHEDULE_H
#define BENCH_SCHEDULE_H

#include <shunt/worker.h>

#include "bench/common/tally.h"

struct schedule {
    struct tally *tally; /* an error in it ends the run */
    double interval;
    /* Starts the call that is due at that time, unless no place in flight is free. */
    bool (*start)(void *arg, shunt_time due);
    void *arg;
    uint64_t sent, scheduled;
};

/* For the thread that will keep it. */
void schedule_init(struct schedule *schedule, struct tally *tally, uint64_t rate,
                   bool (*start)(void *arg, shunt_time due), void *arg);

/* Starts calls until the tally's time is up, or `most` have started. */
void schedule_keep(struct schedule *schedule, shunt_worker *worker, uint64_t most);

/* Once the tally has stopped: adds the calls that were never sent, and the last call's interval. */
void schedule_settle(struct schedule *schedule);

#endif
