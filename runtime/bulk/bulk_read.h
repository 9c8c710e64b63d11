/*
 * One read or mapping of a bulk_rx's bytes (bulk_read.c), and the pulls that carry it out
 * (pulls/). A read is made on any thread, and is its worker's from bulk_read_start() on.
 */
#ifndef BULK_BULK_READ_H
#define BULK_BULK_READ_H

#include "bulk/bulk_rx.h"
#include "bulk/pulls/gaps.h"
#include "memory/fences.h"

struct bulk_read {
    struct bulk_rx *rx;
    uint64_t position; /* in the loan */
    struct layout into;
    struct fences fences;
    uint64_t map_size; /* not 0: it maps so much instead */
    uint8_t *local;    /* a copy of bytes that need no pull: a view, or awaiting `into` */
    bool is_programs;
    bool is_forwarded;          /* for a further call, so the end of its own does not stop it */
    shunt_bulk_read_fn on_read; /* one of these two runs, from a task */
    shunt_bulk_map_fn on_mapped;
    void *arg;
    const void *view;

    struct task task;
    struct list sibling; /* in the bulk_rx, while it is under way */
    struct timer timer;
    struct device_job wait;
    shunt_status status;
    char *error;

    struct bulk_conn *bulk_conn;
    struct list turn; /* in the bulk_conn's `wanting` */
    struct gaps gaps;
    uint64_t piece_size;   /* of pulls that overlap; with 0 it asks for all, and waits */
    unsigned whole_grants; /* of that size, in a row */
    uint64_t staged_until;
    uint64_t began_in; /* the stall watch's period */
    unsigned pull_count, asking_count, retries;
    unsigned failed_ways;                            /* a bit each */
    bool is_staging, is_staged_by_sender, is_framed; /* its latest piece */
};

static inline uint64_t bulk_read_size(const struct bulk_read *read)
{
    return read->map_size ? read->map_size : read->into.size;
}

/* Uses the bulk_rx. NULL when out of memory. */
struct bulk_read *bulk_read_new(struct bulk_rx *rx, uint64_t position);

/* Only for one that has not been started. NULL is ignored. */
void bulk_read_free(struct bulk_read *read);

void bulk_read_start(struct bulk_read *read);

/*
 * Stops all that could write for it, and has its callback run. A failure's text is the last error.
 */
void bulk_read_end(struct bulk_read *read, shunt_status status);

/* Sets the last error for a read of a bulk_rx whose call is over. */
shunt_status bulk_read_explain_ending(const struct bulk_rx *rx);

/* Checks the range, and that `into` is the program's own. */
shunt_status bulk_read_check(const shunt_bulk *from, uint64_t offset, const shunt_bulk *into);

/* ---- pulls/ ---- */

/* Begins to pull a read that has a bulk_conn and nothing to wait for. */
void rx_proto_begin(struct bulk_read *read);

/* Ends its pulls. */
void rx_proto_abandon(struct bulk_read *read);

/* When the connection closes. */
void rx_proto_stop(struct bulk_conn *bulk_conn);

/*
 * Ends the reads that have pulls, if one has lasted a whole period in which all got only a trickle.
 * The connection stays, as it may be a proxy's whose client stalls.
 */
void rx_proto_fail_if_stalled(struct bulk_conn *bulk_conn);

void rx_proto_run_advance(struct task *task);

/* False if the frame is malformed or out of place. */
bool rx_proto_on_grant(struct bulk_conn *bulk_conn, const struct inbound *grant);
bool rx_proto_on_verdict(struct bulk_conn *bulk_conn, const struct inbound *verdict);

/* As a lane's `place` and `placed`. */
void *rx_proto_place(struct bulk_conn *bulk_conn, uint32_t id, size_t *size);
void rx_proto_placed(struct bulk_conn *bulk_conn, uint32_t id, size_t size);

#endif
