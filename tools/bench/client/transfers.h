/* A closed loop of calls with bulk. It runs on callbacks, so other calls can run beside it. */
#ifndef BENCH_TRANSFERS_H
#define BENCH_TRANSFERS_H

#include "bench/client/trial.h"
#include "bench/common/buffer.h"

struct transfers {
    const struct bulk_workload *workload;
    struct transfer *slots;
    size_t in_flight;

    struct buffer source; /* the working set: so many payloads, as is the server's buffer */
    uint64_t payloads;
    shunt_call *reservation;
    uint64_t buffer_id;
    uint64_t started; /* in all runs */

    struct path path;
    struct tally tally;
};

/* On the trial's first channel. On failure shunt_last_error() says why. Release them either way. */
shunt_status transfers_init(struct transfers *transfers, const struct trial *trial);

/* Writes the last run's transfers and path into the outcome first, but not its errors. */
void transfers_release(struct transfers *transfers, struct outcome *outcome);

/*
 * Begins a run, which goes on as the trial's worker is progressed until `in_flight` is 0: for
 * `duration`, or until a call fails. The first also goes once through the working set.
 */
void transfers_start(struct transfers *transfers, shunt_time duration);

/* For work with computing, where no transfer follows by itself. Wait for the call that it gives. */
shunt_call *transfers_start_one(struct transfers *transfers);

#endif
