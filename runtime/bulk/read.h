/*
 * One read or mapping of a receipt's bytes (read.c), and the pulls that carry it out (pulls.c). A
 * read is made on any thread, and is its worker's from read_start() on.
 */
#ifndef BULK_READ_H
#define BULK_READ_H

#include "bulk/receipt.h"
#include "memory/layout.h"

struct read {
    struct receipt *receipt;
    uint64_t position; /* in the loan */
    struct layout into;
    uint64_t map_size;          /* not 0: it maps so much instead */
    uint8_t *local;             /* a copy of bytes that need no pull: a view, or awaiting `into` */
    bool is_relay;              /* for a further call, so the end of its own does not stop it */
    shunt_bulk_read_fn on_read; /* one of these two runs, from a task */
    shunt_bulk_map_fn on_mapped;
    void *arg;
    const void *view;

    struct task task;
    struct list sibling; /* in the receipt, while it is under way */
    struct timer timer;
    struct device_job wait;
    shunt_status status;
    char *error;

    struct ferry *ferry;
    struct list turn; /* in the ferry's `wanting` */
    uint64_t next;    /* the first byte that no pull has */
    uint64_t staged_until;
    uint64_t began_in; /* the ferry's `watches` when it began */
    unsigned pull_count, retries;
    unsigned failed_ways; /* a bit each */
    bool is_staging;
    bool is_asking; /* a pull has no answer yet, so `next` is not known */
};

static inline uint64_t read_size(const struct read *read)
{
    return read->map_size ? read->map_size : read->into.size;
}

/* Uses the receipt. NULL when out of memory. */
struct read *read_new(struct receipt *receipt, uint64_t position);

/* Only for one that has not been started. NULL is ignored. */
void read_free(struct read *read);

void read_start(struct read *read);

/* Stops all that could write for it, and has its callback run. A failure's text is the last error.
 */
void read_end(struct read *read, shunt_status status);

/* Sets the last error for a read of a receipt whose call is over. */
shunt_status read_explain_ending(const struct receipt *receipt);

/* Copies bytes that are in this process, in any kind of memory, and waits. */
shunt_status read_at_once(const shunt_bulk *from, uint64_t offset, const shunt_bulk *into);

/* Checks the range, and that `into` is the program's own. */
shunt_status read_check(const shunt_bulk *from, uint64_t offset, const shunt_bulk *into);

/* ---- pulls.c ---- */

/* Begins to pull a read that has a ferry and nothing to wait for. */
void pulls_begin(struct read *read);

/* Ends its pulls. Returns the first byte that may not have arrived. */
uint64_t pulls_abandon(struct read *read);

/* Whether a read has lasted the whole stall timeout, in which all of them got only a trickle. */
bool pulls_have_stalled(const struct ferry *ferry);

/* Ends the reads that have pulls. The connection stays, as it may be a proxy's whose client stalls.
 */
void pulls_fail_as_stalled(struct ferry *ferry);

void pulls_run_advance(struct task *task);

/* False if the frame is malformed or out of place. */
bool pulls_on_grant(struct ferry *ferry, const struct inbound *grant);
bool pulls_on_verdict(struct ferry *ferry, const struct inbound *verdict);

/* As a lane's `place` and `placed`. */
void *pulls_place(struct ferry *ferry, uint32_t id, size_t *size);
void pulls_placed(struct ferry *ferry, uint32_t id, size_t size);

#endif
