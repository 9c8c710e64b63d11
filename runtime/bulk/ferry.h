/*
 * The bulk of one connection, made when it first has any. A sender lends a message's detached
 * values (loan.h) and grants pieces of them (lender.c); a receiver holds a receipt (receipt.h) and
 * pulls pieces (read.h). This is what they share: the control frames and the bulk lanes.
 *
 * Nothing here calls the program back, so lanes may call in at any time.
 */
#ifndef BULK_FERRY_H
#define BULK_FERRY_H

#include "bulk/depot.h"
#include "bulk/race.h"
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
};

/* The `arg` of a GRANT. */
enum {
    GRANT_IS_STAGED = 1 << 0
};

enum {
    FERRY_BODY_MAX = SHUNT_LANE_MIN_FRAME - FRAME_HEADER_SIZE,
    FERRY_TEXT_MAX = 400,
    FERRY_BUCKETS = 64,
    FERRY_TELLINGS_MAX = 16,
};

struct bulk_lane {
    shunt_bulk_link link;
    struct ferry *ferry;       /* NULL until it is first needed */
    const shunt_bulk_ops *ops; /* NULL unless it is open */
    void *lane;
    const char *name;
};

struct ferry {
    struct connection *connection; /* NULL once that has closed */
    struct depot *depot;
    struct list link;
    struct sender sender;
    shunt_peer peer;
    struct bulk_lane lanes[WAY_COUNT];
    uint64_t told[FERRY_TELLINGS_MAX]; /* hashes */
    unsigned told_count;
    const char *last_way;
    bool was_staged;
    const char *breakage; /* why the connection must go, as soon as it safely can */
    struct task give_up, free;
    struct timer stall_timer;
    uint64_t watches;  /* how often that timer has started */
    uint64_t received; /* bytes, since it last did */

    /* Lending. */
    struct list loans[FERRY_BUCKETS];
    uint32_t last_loan;
    struct list pieces, queued; /* all of them, and those with frames to send */
    unsigned piece_count;
    struct list orphans;     /* relays whose piece has ended */
    uint64_t unacknowledged; /* bytes of pieces whose frames have begun to leave */
    unsigned wary_pieces;    /* so many more prefer the lane, or go within a narrow window */

    /* Receiving. */
    struct list receipts; /* those whose loan has not been returned */
    struct list wanting;  /* reads that would pull, if there were room */
    struct list pulls;
    unsigned pull_count;
    uint32_t last_pull;
    struct task advance;
    struct race race;
    struct share *share; /* of a server's quota, once it has landed anything */
};

/* `max_bulk` limits the bulk of one message. */
void connection_enable_bulk(struct connection *connection, struct depot *depot, uint64_t max_bulk);

/* The connection's, which it makes if need be. NULL when out of memory. */
struct ferry *ferry_of(struct connection *connection);

/* Sends a frame of at most FERRY_BODY_MAX bytes, in order. A failure ends the connection, later. */
void ferry_send(struct ferry *ferry, struct frame_header header, const void *body, size_t size);

/* Starts a server's watch over a peer that has been asked for something. */
void ferry_watch_for_stall(struct ferry *ferry);

/* ---- ferry_lanes.c ---- */

void ferry_on_note(struct ferry *ferry, const struct inbound *note);
void ferry_close_lanes(struct ferry *ferry);

/* Opens a way's lane at first need. NULL if there is none. */
struct bulk_lane *ferry_lane(struct ferry *ferry, enum way way);

/* Says, at both ends and once, that a lane was passed over for the last error's reason. */
void ferry_tell_fallback(struct ferry *ferry, enum way way, shunt_status status);

/* The same for a way that has worked. */
void ferry_tell_way(struct ferry *ferry, const char *way, bool is_staged);

void ferry_forget(struct ferry *ferry, const shunt_allocation *allocation);

/* The largest host value that should ride in a message on this lane. */
size_t ferry_inline_max(struct depot *depot, const shunt_lane *lane);

#endif
