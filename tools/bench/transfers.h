/* A closed loop of calls with bulk. It runs on callbacks, so other calls can run beside it. */
#ifndef BENCH_TRANSFERS_H
#define BENCH_TRANSFERS_H

#include "buffer.h"
#include "tally.h"

/* The shunt_bulk_path of the last transfer. */
struct path {
    char way[32];
    bool staged_by_sender, staged_by_receiver;
};

struct transfers {
    shunt_channel *channel;
    const struct bulk_arguments *arguments;
    struct transfer *flights;
    size_t in_flight;

    struct buffer source; /* the working set: `slots` payloads, as is the server's buffer */
    uint64_t slots;
    shunt_call *reservation;
    uint64_t buffer_id;
    uint64_t started; /* in all runs */

    shunt_time started_at, stop_at;
    struct tally tally;
    struct path path;
};

/* On failure shunt_last_error() says why. Release them either way. */
shunt_status transfers_init(struct transfers *transfers, shunt_channel *channel,
                            const struct arguments *arguments);
void transfers_release(struct transfers *transfers);

/*
 * Begins a run, which goes on as the channel's worker is progressed until `in_flight` is 0: for
 * `duration`, or until a call fails. The first also goes once through the working set.
 */
void transfers_start(struct transfers *transfers, shunt_time duration);

/* Makes such a run, and waits. */
void transfers_run(struct transfers *transfers, shunt_time duration);

#endif
