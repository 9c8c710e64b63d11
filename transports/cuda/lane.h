/* One end of a connection's cuda_ipc lane. It sends in sender.c and receives in receiver.c. */
#ifndef CUDA_LANE_H
#define CUDA_LANE_H

#include "cuda/engine.h"
#include "cuda/ipc_access.h"
#include "cuda/wire.h"

struct failure {
    struct refusal refusal;
    const struct gpu *user;
    shunt_time until;
};

/* An allocation that did not open, for a cause that may pass. */
struct miss {
    uint64_t buffer_id;
    bool is_withdrawn; /* since then, so a ticket for it now shows that it still exists */
};

struct lane {
    struct engine *engine;
    shunt_bulk_link *link;
    uint64_t gpus_asked, gpus_with_fabric; /* a bit for each ordinal */
    bool has_imex_channel;
    unsigned ways_told; /* WAY_BITs */

    struct exported *exports; /* latest first, as are the holds */
    size_t export_count;

    struct hold *holds;
    size_t hold_count;
    struct failure failures[REFUSALS_MAX];
    size_t failure_count; /* of all time; the oldest is overwritten */
    struct miss misses[SHUNT_PIECES_MAX];
    size_t miss_count; /* likewise */
};

/* This end's part of the facts, when it uses `gpu`. */
struct end_facts lane_own_end(struct lane *lane, const struct gpu *gpu);
/* The connection's part, given the name that the peer goes by. */
struct ipc_facts lane_facts(const struct lane *lane, const struct process_id *peer);

static inline shunt_status lane_malformed(const char *what)
{
    process_host->error(SHUNT_DATA_LOSS, "the peer's cuda %s is malformed, or of another version",
                        what);
    return SHUNT_DATA_LOSS;
}

shunt_status sender_grant(void *lane, shunt_grant *grant, const uint8_t *wish, size_t wish_size,
                          uint8_t ticket[SHUNT_TICKET_MAX], size_t *ticket_size);
void sender_revoke(void *lane, shunt_grant *grant);
void sender_forget(void *lane, const shunt_allocation *allocation);
void sender_withdraw(struct lane *lane, uint64_t buffer_id);
void sender_close(struct lane *lane);

shunt_status receiver_wish(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                           size_t *wish_size);
shunt_status receiver_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket,
                            size_t ticket_size);
void receiver_cancel(void *lane, shunt_fetch *fetch);
shunt_status receiver_map(void *lane, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                          const void **data, const char **way, void **mapping);
void receiver_unmap(void *mapping);
void receiver_note(void *lane, const uint8_t *data, size_t size, int fd);
void receiver_close(struct lane *lane);

#endif
