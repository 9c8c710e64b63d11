/* The sender's side of a pull. */
#ifndef BULK_PIECES_PIECE_H
#define BULK_PIECES_PIECE_H

#include "bulk/tx_proto.h"

/* A connection counts the pieces of each stage by themselves. */
enum piece_stage {
    PIECE_PULLED, /* it may wait for an event, for staging, and for its lane; then it is granted */
    PIECE_AHEAD,  /* the start of a bulk_tx, granted by a standing wish */
    PIECE_RETIRING, /* the receiver has finished, and the lane is voiding its keys */
};

struct piece {
    struct list link, queue;
    struct bulk_conn *bulk_conn;
    struct bulk_tx *tx;
    enum piece_stage stage;
    uint32_t id;
    unsigned flags; /* PULL_* */
    uint64_t offset, size;
    struct device_job job;
    struct bulk_forward *forward;
    struct block *staging;
    struct bulk_lane *lane; /* that has granted it, or is about to */
    shunt_grant grant;
    unsigned refused_ways;       /* a bit each, for the memory that `window` shows */
    bool is_answered, has_begun; /* to leave as frames */

    /* These are large, and are not zeroed. */
    struct window window; /* what is granted; of frames, what is yet to be sent */
    struct wish wishes[WAY_COUNT];
};

static inline struct piece *piece_at(struct list *link)
{
    return container_of(link, struct piece, link);
}

/* With no wishes. NULL when out of memory. */
struct piece *piece_new(struct bulk_tx *tx, enum piece_stage stage, uint32_t id, uint64_t offset,
                        uint64_t size);

void piece_set_stage(struct piece *piece, enum piece_stage stage);

/* Frees it. Afterwards nothing reads its memory. */
void piece_end(struct piece *piece);

/* The receiver reads it no more. It ends now, or once its lane has voided its keys. */
void piece_retire(struct piece *piece);

/* Ends it, and tells the receiver the last error. */
void piece_fail(struct piece *piece, shunt_status status);

void piece_send_verdict(struct bulk_conn *bulk_conn, uint32_t id, shunt_status status,
                        const char *text);
void piece_send_withdrawn(struct bulk_conn *bulk_conn, uint32_t id);

/* `body` has room for the size ahead of the ticket. */
void piece_send_grant(struct piece *piece, enum way way, uint64_t size, uint8_t *body,
                      size_t ticket_size);

/* ---- grant.c ---- */

/* Answers a pull, now or later. */
void piece_serve(struct piece *piece);

/* ---- frames.c ---- */

/* The most that a piece which is granted as frames now would cover. */
uint64_t pieces_most_framed(const struct bulk_conn *bulk_conn);

void piece_grant_frames(struct piece *piece);

/* Call it once for each piece of host memory. */
void pieces_look_for_calls(struct bulk_conn *bulk_conn);

/* Call it when there may be frames to send, or no more. */
void pieces_wake_sendq(struct bulk_conn *bulk_conn);

#endif
