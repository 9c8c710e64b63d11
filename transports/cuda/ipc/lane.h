/* One end of a connection's cuda_ipc lane. It sends in sender.c and receives in receiver.c. */
#ifndef CUDA_IPC_LANE_H
#define CUDA_IPC_LANE_H

#include <endian.h>
#include <sys/queue.h>

#include "cuda/engine.h"
#include "cuda/ipc/ipc_access.h"
#include "cuda/ipc/range_map.h"
#include "cuda/ipc/wire.h"

enum {
    EXPIRED_SAMPLES = 32
};

/* The allocations that the peer may have open: exports.c. */
struct exports {
    struct range_map map;
    size_t limit;
    bool are_listed;    /* the peer takes lists */
    unsigned untaken;   /* descriptors that it has not answered */
    uint64_t ticket;    /* counts those that were begun */
    unsigned seed;      /* for eviction */
    shunt_alarm alarm;  /* for the next step of the search for freed ones */
    uint64_t cursor;    /* the address that the search has reached */
    bool awaits_answer; /* to a NOTE_ALIVE */
};

/* The peer's allocations that this end knows of: holds.c. */
struct holds {
    struct range_map map;
    bool are_listed;           /* the peer sends lists */
    struct gpu *wished_for;    /* most lately */
    TAILQ_HEAD(, hold) parked; /* descriptors that have not been opened, oldest first */
    size_t parked_count;
    shunt_time idle_timeout; /* the setting, or more */
    uint64_t expiries_seen;  /* of imports_expired() */
    struct expired {
        uint64_t buffer_id;
        shunt_time idle_since;  /* 0 for none */
    } expired[EXPIRED_SAMPLES]; /* a few of those that went for being idle */
};

struct failure {
    struct refusal refusal;
    const struct gpu *user;
    shunt_time until;
};

/* An allocation that did not open, for a cause that may pass. */
struct miss {
    uint64_t buffer_id, base;
    bool is_withdrawn; /* since then, so a ticket for it now shows that it still exists */
};

/* What has failed to open: failures.c. */
struct failures {
    struct failure ways[REFUSALS_MAX];
    size_t way_count; /* of all time; the oldest is overwritten */
    struct miss misses[SHUNT_PIECES_MAX];
    size_t miss_count; /* likewise */
};

struct lane {
    struct engine *engine;
    shunt_host *host;
    shunt_bulk_link *link;
    shunt_time idle_timeout;
    uint64_t gpus_asked, gpus_with_fabric; /* a bit for each ordinal */
    bool has_imex_channel;
    unsigned ways_told; /* WAY_BITs */

    struct exports exports;
    TAILQ_HEAD(, waiting_grant) waiting; /* for the peer to take descriptors */

    struct holds holds;
    struct failures failures;
};

/* This end's part of the facts, when it uses `gpu`. */
struct end_facts lane_own_end(struct lane *lane, const struct gpu *gpu);
/* The connection's part, given the name that the peer goes by. */
struct ipc_facts lane_facts(const struct lane *lane, const struct process_id *peer);

static inline struct note note_of(enum note_kind kind, uint64_t buffer_id,
                                  struct address_range range)
{
    return (struct note){.version = WIRE_VERSION,
                         .kind = (uint8_t)kind,
                         .buffer_id = htole64(buffer_id),
                         .base = htole64(range.base),
                         .size = htole64(range.size)};
}

static inline struct address_range note_range(const struct note *note)
{
    return (struct address_range){le64toh(note->base), le64toh(note->size)};
}

static inline void lane_send(struct lane *lane, struct note note)
{
    lane->link->send_note(lane->link, &note, sizeof note, -1);
}

static inline void lane_signal(struct lane *lane, enum note_kind kind)
{
    lane_send(lane, note_of(kind, 0, (struct address_range){0}));
}

static inline shunt_status lane_malformed(const char *what)
{
    process_host->error(SHUNT_DATA_LOSS, "the peer's cuda %s is malformed, or of another version",
                        what);
    return SHUNT_DATA_LOSS;
}

shunt_status sender_grant(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                          uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
void sender_revoke(void *lane, shunt_grant *grant);
void sender_on_taken(struct lane *lane);

shunt_status receiver_wish(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                           size_t *wish_size);
shunt_status receiver_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket,
                            size_t ticket_size);
void receiver_cancel(void *lane, shunt_fetch *fetch);
shunt_status receiver_map(void *lane, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                          const void **data, const char **way, void **mapping);
void receiver_unmap(void *mapping);

#endif
