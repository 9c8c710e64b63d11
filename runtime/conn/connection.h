/* What a client's and a server's end of a connection have in common: a lane, and whole frames. */
#ifndef CONN_CONNECTION_H
#define CONN_CONNECTION_H

#include "conn/backlog.h"
#include "conn/outbox.h"
#include "sched/timeout.h"

enum {
    PEER_TEXT_MAX = 120,
    TRICKLE_RATE = 16 * 1024, /* bytes a second; what comes more slowly has stalled */
};

/* What the handshake settled. Limits are the lower of the two ends'. */
struct conn_params {
    size_t max_message;
    uint32_t stream_window;
    uint32_t max_calls;
    bool same_clock;
    shunt_time peer_clock_offset; /* server, unless `same_clock`: the first estimate */
    shunt_peer host_identity;
    shunt_tls_outcome tls;    /* zeroed without TLS */
    char peer[PEER_TEXT_MAX]; /* its address */
};

/* A received frame. */
struct inbound {
    struct frame_header header;
    enum refusal refusal; /* why a large frame's body was not kept */
    const uint8_t *body;  /* peer-writable, unless there is a frame_buf */
    size_t size;
    struct frame_buf *buf; /* of a large frame; freed afterwards unless it is taken */
};

struct connection;
struct bulk_worker;
struct bulk_conn;

/* What a connection hands to the bulk layer. */
struct connection_bulk_ops {
    void (*receive)(struct connection *connection, const struct inbound *frame); /* PULL to NOTE */
    /* The next two are as a lane's events. */
    void *(*place)(struct bulk_conn *bulk_conn, uint32_t tag, size_t *size);
    void (*placed)(struct bulk_conn *bulk_conn, uint32_t tag, size_t size);
    bool (*check_for_stall)(struct bulk_conn *bulk_conn);        /* whether to go on watching */
    void (*close)(struct bulk_conn *bulk_conn, const char *why); /* stops every transfer at once */
};

struct connection_side {
    /* May free the connection. */
    void (*receive)(struct connection *connection, struct inbound *inbound);
    /*
     * The lane is gone, and the connection is for the side to free. `fault`: the peer misbehaved.
     */
    void (*lost)(struct connection *connection, const char *why, bool fault);
    /* Optional: whether a large frame is of no use. Its sender may well never finish it. */
    bool (*ignores)(struct connection *connection, struct frame_header header);
    /* Optional: the peer has all its loans back. It must not close the connection. */
    void (*bulk_received)(struct connection *connection);
    /* Optional: news of how bulk travels, for people. */
    void (*tell)(struct connection *connection, const char *text);
    bool is_client;
};

/* A large frame that is coming in. */
struct partial {
    struct frame_buf *buf; /* NULL for a refused reply, which is only counted out */
    uint32_t slot;
    size_t filled, size; /* the size is 0 while the track is free */
    uint64_t began_in;   /* the stall watch's period */
    struct frame_header header;
    enum refusal refusal;
};

/* Progress within one period of the timeout. What began amid a period is judged in the next. */
struct stall_watch {
    shunt_time timeout; /* SHUNT_FOREVER unless the side sets it */
    struct timeout check;
    uint64_t period;
    uint64_t written_before;         /* the outbox's count at its start */
    uint64_t part_bytes, bulk_bytes; /* received */
};

enum stall {
    STALL_NONE,
    STALL_POSSIBLE, /* the peer has yet to read or send something, and must go on being watched */
    STALL_IN_READING,
    STALL_IN_SENDING,
};

struct connection {
    struct outbox outbox;
    const struct connection_side *side;
    size_t lowest_limit; /* of those on messages and on bulk; what is no larger passes both */
    size_t max_received; /* of a message; gRPC's have their bulk inside, and its lane checks them */
    struct conn_params params;
    struct budget budget;
    unsigned partial_count;
    struct partial partials[FRAME_TRACKS];
    struct stall_watch stall;
    /* For a lane that keeps frames itself, in place of the outbox and the partials. */
    enum stall (*check_lane_for_stall)(struct connection *connection);
    struct backlog backlog;  /* a server's */
    bool lane_awaits_room;   /* in `budget` for each message, so one that has come is not refused */
    bool is_peer_pipelining; /* it may have started calls that this end cannot see yet */

    const struct connection_bulk_ops *bulk_ops;
    struct bulk_worker *bulk_worker;
    struct bulk_conn *bulk_conn; /* NULL until there is bulk */
    struct task no_memory;
    struct stats *stats;       /* a server's */
    struct quota_share *share; /* of a server's quota */
    uint64_t max_bulk;
    struct rail *rails;
    struct rail_list *rail_list; /* a channel's */
};

/*
 * Takes over the lane. `events` is a CONNECTION_EVENTS() of the side's own `frame`, which tries its
 * most frequent frame first and gives the rest to connection_on_frame(). The side then calls
 * connection_enable_bulk().
 */
void connection_init(struct connection *connection, struct scheduler *scheduler, shunt_lane *lane,
                     const struct conn_params *params, const struct connection_side *side,
                     const shunt_lane_events *events);

/* False if it is too short to be a frame. */
static ALWAYS_INLINE bool inbound_init(struct inbound *inbound, const void *data, size_t size)
{
    if (unlikely(size < FRAME_HEADER_SIZE))
        return false;
    *inbound =
        (struct inbound){frame_read_header(data), .body = (const uint8_t *)data + FRAME_HEADER_SIZE,
                         .size = size - FRAME_HEADER_SIZE};
    return true;
}

void connection_on_frame(shunt_lane *lane, const void *data, size_t size);
void connection_on_writable(shunt_lane *lane);
void connection_on_failed(shunt_lane *lane, const char *why, bool fault);
void *connection_place(shunt_lane *lane, uint32_t tag, size_t *size);
void connection_placed(shunt_lane *lane, uint32_t tag, size_t size);

/* Gives the side a large frame that is whole, and frees it. */
void connection_receive_large(struct connection *connection, struct frame_buf *buf);

#define CONNECTION_EVENTS(on_frame) \
    { \
        sizeof(shunt_lane_events), (on_frame), connection_on_writable, connection_on_failed, \
            connection_place, connection_placed, NULL, NULL \
    }

static inline bool connection_is_open(const struct connection *connection)
{
    return connection->outbox.lane != NULL;
}

/* Whether so many bytes are too few for a whole stall timeout. */
static inline bool stall_is_trickle(const struct stall_watch *stall, uint64_t size)
{
    return size <= (uint64_t)(stall->timeout / (SHUNT_SECOND / TRICKLE_RATE));
}

/* Starts a period, unless one is running. The peer has been asked for something. */
void connection_watch_for_stall(struct connection *connection);

/* Lets go of the lane, after a last try at sending. Does not call `lost`. */
void connection_close(struct connection *connection, const char *why);

/* Closes and calls `lost`, because of a frame that the protocol does not allow. */
void connection_violated(struct connection *connection, const char *format, ...) SHUNT_PRINTF(2, 3);

/* Closes and calls `lost`. */
void connection_drop(struct connection *connection, const char *why, bool fault);

#define NO_MEMORY_AMID_TRANSFER "this end ran out of memory amid a transfer"

/* Has it dropped from a task, because the peer waits for a frame that there is no memory for. */
static inline void connection_fail_no_memory(struct connection *connection)
{
    scheduler_defer(connection->outbox.scheduler, &connection->no_memory);
}

void connection_forget_partials(struct connection *connection, uint32_t slot);

/* Discards what is under way in both directions for a call that is over. */
static inline void connection_end_slot(struct connection *connection, struct send_queue *sendq)
{
    outbox_drop(&connection->outbox, sendq);
    if (unlikely(connection->partial_count))
        connection_forget_partials(connection, sendq->slot);
}

/*
 * A private copy of the body that the codec may decode in place: in the arena, or in the frame's
 * frame_buf, which then moves to `*buf`. NULL when out of memory.
 */
static ALWAYS_INLINE uint8_t *inbound_keep(struct inbound *inbound, struct shunt_arena *arena,
                                           struct frame_buf **buf)
{
    if (unlikely(inbound->buf)) {
        *buf = inbound->buf;
        inbound->buf = NULL;
        return (*buf)->bytes + FRAME_HEADER_SIZE;
    }

    uint8_t *body = arena_alloc(arena, inbound->size + SHUNT_DECODE_SLACK);
    if (likely(body))
        copy_small(body, inbound->body, inbound->size);
    return body;
}

/* The frame as a frame_buf of the caller's own. NULL when out of memory. */
struct frame_buf *inbound_take(struct inbound *inbound);

#endif
