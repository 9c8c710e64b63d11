/*
 * The bulk of one connection, made when it first has any. A sender posts a message's detached
 * values (bulk_tx.h) and grants pieces of them (tx_proto.h); a receiver holds a bulk_rx (bulk_rx.h)
 * and pulls pieces (bulk_read.h). This is what they share: the control frames and the bulk lanes.
 *
 * Nothing here calls the program back, so lanes may call in at any time.
 */
#ifndef BULK_BULK_CONN_H
#define BULK_BULK_CONN_H

#include "bulk/bulk_worker.h"
#include "bulk/way_picker.h"
#include "conn/connection.h"

/* How a piece travels. */
enum way {
    WAY_FRAMES = 0,
    WAY_LANE = 1,                            /* the bulk lane of the message lane's transport */
    WAY_CUDA = WAY_LANE + SHUNT_MEMORY_CUDA, /* and so on, one for each kind of memory */
    WAY_COUNT,
    WAY_NONE = UINT16_MAX, /* the receiver takes no frames, and no lane would do */
};

static inline enum way way_of(shunt_device device)
{
    return WAY_LANE + SHUNT_DEVICE_KIND(device);
}

/* The `code` of a PULL. */
enum {
    PULL_TO_MAP = 1 << 0,
    PULL_TAKES_FRAMES = 1 << 1,
    PULL_PREFERS_FRAMES = 1 << 2, /* the receiver spins, and has found them no slower */
    PULL_WISH_STANDS = 1 << 3,    /* the start of later loans may be granted by it, unasked */
};

/* With a loan's id, this names the pull that a grant made ahead answers. No other pull has it. */
#define PULL_ID_AHEAD (UINT32_C(1) << 31)

/* The `code` of a DONE. */
enum {
    DONE_WANTS_VERDICT = 1 << 0,
    DONE_UNFINISHED = 1 << 1,
};

/* The `arg` of a GRANT. */
enum {
    GRANT_IS_STAGED = 1 << 0,
    GRANT_IS_AHEAD = 1 << 1,
};

enum {
    BULK_BODY_MAX = SHUNT_LANE_MIN_FRAME - FRAME_HEADER_SIZE,
    BULK_TEXT_MAX = 400,
    FRAMED_PIECE_MAX = 1 << 20,
    BULK_TX_BUCKETS = 64,
    BULK_REPORTS_MAX = 32,
    AHEAD_MAX = 16, /* grants made ahead, beside the pieces that were pulled */
};

struct wish {
    bool is_there;
    uint16_t size;
    uint8_t bytes[SHUNT_WISH_MAX];
};

/* It falls when a grant that was made by it goes unused. */
struct standing_wish {
    struct wish wish;
    shunt_device source; /* of the piece that the lane granted by it */
};

struct bulk_lane {
    shunt_bulk_link link;
    struct bulk_conn *bulk_conn; /* NULL until it is first needed */
    const shunt_bulk_ops *ops;   /* NULL unless it is open */
    void *lane;
    const char *name;
};

struct bulk_conn {
    struct connection *connection; /* NULL once that has closed */
    struct bulk_worker *bulk_worker;
    struct list link;
    struct send_queue sendq;
    shunt_peer peer;
    struct bulk_lane lanes[WAY_COUNT];
    uint64_t told[BULK_REPORTS_MAX]; /* hashes */
    unsigned told_count;
    const char *last_way;
    bool was_staged;
    const char *breakage; /* why the connection must go, as soon as it safely can */
    struct task give_up, free;

    /* Sending. */
    struct list txs[BULK_TX_BUCKETS];
    uint32_t last_loan_id;
    struct list pieces, queued; /* all of them, and those with frames to send */
    unsigned piece_count, ahead_count;
    struct standing_wish standing;
    struct list orphans;     /* forwards whose piece has ended */
    uint64_t unacknowledged; /* bytes of pieces whose frames have begun to leave */
    unsigned narrow_pieces;  /* so many more prefer the lane, or go within a narrow window */

    /* Receiving. */
    struct list rxs;     /* those whose loan has not been returned */
    struct list wanting; /* reads that would pull, if there were room */
    struct list pulls;
    unsigned pull_count;
    uint32_t last_pull;
    bool has_standing_wish;  /* this end has made one, ever */
    shunt_device wished_for; /* the latest */
    struct list early_grants;
    unsigned early_count;
    struct task advance;
    struct way_picker picker;
};

/* `max_bulk` limits the bulk of one message. */
void connection_enable_bulk(struct connection *connection, struct bulk_worker *bulk_worker,
                            uint64_t max_bulk);

/* The connection's, which it makes if need be. NULL when out of memory. */
struct bulk_conn *bulk_conn_of(struct connection *connection);

/* Sends a frame of at most BULK_BODY_MAX bytes, in order. A failure ends the connection, later. */
void bulk_conn_send(struct bulk_conn *bulk_conn, struct frame_header header, const void *body,
                    size_t size);

/* ---- bulk_lanes.c ---- */

void bulk_conn_on_note(struct bulk_conn *bulk_conn, const struct inbound *note);
void bulk_conn_close_lanes(struct bulk_conn *bulk_conn);

/* Opens a way's lane at first need. NULL if there is none. */
struct bulk_lane *bulk_conn_lane(struct bulk_conn *bulk_conn, enum way way);

/* Says, at both ends and once, that a lane was passed over for the last error's reason. */
void bulk_conn_report_fallback(struct bulk_conn *bulk_conn, enum way way, shunt_status status);

/* The same for a way that has worked. */
void bulk_conn_report_way(struct bulk_conn *bulk_conn, const char *way, bool is_staged);

void bulk_conn_forget(struct bulk_conn *bulk_conn, const shunt_allocation *allocation);

/* The largest host value that should ride in a message on this lane. */
size_t bulk_conn_inline_max(struct bulk_worker *bulk_worker, const shunt_lane *lane);

#endif
