/* What the files of the gRPC lane share. */
#ifndef GRPC_PARTS_H
#define GRPC_PARTS_H

#include "conn/atomic_budget.h"
#include "grpc/grpc_lane.h"
#include "rpc/stream.h"

/* How far the two ends' timers for one deadline may differ. */
#define DEADLINE_SKEW (5 * SHUNT_MS)

struct grpc_lane;

/* It lasts until its HTTP/2 stream has closed and its REPLY has freed its slot. */
struct grpc_call {
    struct grpc_lane *lane;
    shunt_grpc_stream *stream; /* NULL once that has closed */
    struct list link;
    struct list turn; /* in the lane's `blocked` or `wanting_stream` */
    uint32_t slot;
    unsigned flags; /* SHUNT_METHOD_* */
    const shunt_message_type *incoming_type;
    bool has_slot;
    bool has_failed; /* or was cancelled: the connection's further frames are dropped */

    /* From the peer. */
    struct frame_buf *incoming;
    size_t charged, uncredited;
    size_t held, collecting; /* by the plugin */
    uint64_t receiving_in;   /* the stall watch's period in which that message began */
    struct list wait;        /* in the lane's `wanting_room` */
    bool ignores_input, has_input_ended;

    /* To the peer. */
    struct frame_queue outgoing;
    bool is_sending; /* the first of those */
    struct gather *gather;
    struct list gather_turn;
    size_t credit; /* that is due to the connection */

    /* A client's. */
    const char *method;
    shunt_time deadline;
    bool may_retry;
    struct frame_queue kept; /* what it has sent, meanwhile */
    size_t kept_size;

    /* A server's. */
    bool has_started, has_headers, is_answered;
    shunt_time opened_at;
    uint64_t answered_in;             /* as `receiving_in` */
    size_t headers_size, fields_size; /* see grpc_call_count_fields() */
    size_t opening_size, held_opening;
    uint8_t opening[]; /* its CALL frame, up to the message */
};

/* What differs between a client's lane and a server's. None of these raises a frame, but `serve`.
 */
struct grpc_side {
    const shunt_grpc_events *events;
    unsigned incoming_flag; /* SHUNT_METHOD_*, of the stream that this end receives */
    /* Takes over a frame of the connection's that is not about bulk or credit. */
    void (*take_frame)(struct grpc_lane *lane, struct frame_buf *buf);
    /* A frame's turn has come. Returns whether it has a message. */
    bool (*begin_frame)(struct grpc_call *call, struct frame_header header,
                        const struct opened_envelope *opened);
    /* It has left. */
    void (*end_frame)(struct grpc_call *call, struct frame_buf *buf);
    /* Ends the call for the peer and for the connection. */
    void (*fail)(struct grpc_call *call, shunt_status status, const char *why);
    /* From the lane's task: goes on with the calls that wait for a slot or a stream. */
    void (*serve)(struct grpc_lane *lane);
};

struct grpc_slot {
    struct grpc_call *call;
    uint32_t next_free; /* a server's: 1 + a slot, or 0 */
};

struct grpc_lane {
    shunt_lane lane;
    shunt_lane *wire;
    const struct grpc_side *side;
    const shunt_grpc_ops *grpc;
    void *session;
    struct scheduler *scheduler;
    struct task task;
    bool is_ready, has_failed, is_out_of_memory;
    shunt_time received_at; /* the bytes in hand; a slow handler may come before their end */
    uint32_t window;        /* of a stream that it receives */

    struct list calls;
    struct grpc_slot *slots;
    uint32_t slot_count, slot_capacity, first_free;
    struct list blocked; /* a server's calls without a slot; a client's that could not start */
    struct frame_queue notices; /* frames that arose where none may be raised */

    struct list wanting_room;
    struct timer review;
    struct atomic_budget held, collected;
    size_t charged_in, charged_out;
    shunt_grpc_counts counts; /* at the last check for a stall */

    struct list gathers, wanting_gather;
    size_t gather_count, gathered_bytes;
    uint32_t last_pull;

    /* A client's. */
    const shunt_method **methods; /* by number */
    size_t method_count;
    struct list wanting_stream; /* calls, by their `turn`, that the server has no room for yet */
    bool has_goaway, is_probing;
    uint32_t probe;
    char *goaway_reason;

    struct frame_buf *reserved; /* for a frame that is larger than the next */
    uint8_t scratch[1024];
};

extern const struct grpc_side grpc_client_side, grpc_server_side;

/* NULL during the handshake, and once the lane has been abandoned. */
static inline struct connection *grpc_lane_connection(const struct grpc_lane *lane)
{
    return lane->lane.events->failed == connection_on_failed ? lane->lane.owner : NULL;
}

static inline struct grpc_call *grpc_lane_find(const struct grpc_lane *lane, uint32_t slot)
{
    return slot < lane->slot_count ? lane->slots[slot].call : NULL;
}

static inline bool grpc_call_receives_stream(const struct grpc_call *call)
{
    return call->flags & call->lane->side->incoming_flag;
}

/* Bulk travels inside its message, but still has a limit of its own. */
static inline size_t grpc_max_with_bulk(const struct connection *connection)
{
    return min_size(connection->params.max_message + connection->max_bulk, SHUNT_MAX_ENCODED_SIZE);
}

/* For a frame that this end has written. */
static inline struct opened_envelope grpc_open_frame(struct frame_buf *buf)
{
    struct opened_envelope opened = {0};

    envelope_open(frame_buf_header(buf).flags, buf->bytes + FRAME_HEADER_SIZE,
                  buf->size - FRAME_HEADER_SIZE, &opened);
    return opened;
}

static inline shunt_bytes grpc_metadata_bytes(const struct shunt_metadata *metadata)
{
    return (shunt_bytes){metadata->bytes, metadata->size};
}

/* ---- grpc_lane.c ---- */

/* These three are for the plugin's events and the task. Each raises the notices first. */
void grpc_lane_raise_notices(struct grpc_lane *lane);
void grpc_lane_raise(struct grpc_lane *lane, const void *frame, size_t size);
/* Takes over the frame_buf. */
void grpc_lane_deliver(struct grpc_lane *lane, struct frame_buf *buf);

/* Has the frame raised soon, and ahead of any other. */
void grpc_lane_notify(struct grpc_lane *lane, struct frame_header header, const void *body,
                      size_t size);

void grpc_lane_wake(struct grpc_lane *lane);
void grpc_lane_fail_no_memory(struct grpc_lane *lane);

/* The plugin's `ready`. */
void grpc_lane_on_ready(void *lane);

/* ---- grpc_call.c ---- */

/* NULL, and the lane fails, when out of memory. */
struct grpc_call *grpc_call_new(struct grpc_lane *lane, const shunt_method *method,
                                size_t opening_size);
void grpc_call_free(struct grpc_call *call);

void grpc_call_take_stream(struct grpc_call *call, shunt_grpc_stream *stream);

/* False, and the lane fails, when out of memory. */
bool grpc_call_take_slot(struct grpc_call *call, uint32_t slot);

/* Each frees the call if the other has been done. */
void grpc_call_leave_slot(struct grpc_call *call);
void grpc_call_leave_stream(struct grpc_call *call);

/* ---- outgoing.c ---- */

/* Takes over a frame for the peer. `call` may be NULL, and the frame is then dropped. */
void grpc_call_queue(struct grpc_lane *lane, struct grpc_call *call, struct frame_buf *buf);

void grpc_call_send_next(struct grpc_call *call);

/* Hands the first outgoing frame to the caller. */
struct frame_buf *grpc_call_dequeue(struct grpc_call *call);

/* Drops the outgoing frames, but for one that the plugin is sending. */
void grpc_call_drop_unsent(struct grpc_call *call);

/* Counts so many bytes in place of `before`, as waiting to leave. */
void grpc_lane_count_unsent(struct grpc_lane *lane, size_t before, size_t size);

/* Counts the headers and trailers that the plugin keeps for an answered call, as a reply. */
void grpc_call_count_fields(struct grpc_call *call, size_t size);

/* Drops what it has kept, for good. */
void grpc_call_stop_retrying(struct grpc_call *call);

void grpc_on_sent(shunt_grpc_stream *stream);

/* ---- incoming.c ---- */

void grpc_call_take_credit(struct grpc_call *call, uint32_t credit);

/* Has the plugin ask again for what the call was waiting for. */
void grpc_call_resume(struct grpc_call *call);

/* The message that has come, which the caller then owns. */
struct frame_buf *grpc_call_take_incoming(struct grpc_call *call);

/*
 * Until a call starts, nothing else counts its metadata, which HPACK lets a client send in a few
 * bytes. False if there is no room for it.
 */
bool grpc_call_charge_opening(struct grpc_call *call);
void grpc_call_refund_opening(struct grpc_call *call);

/* Gives back all that it holds of the budgets for input. */
void grpc_call_release_input(struct grpc_call *call);

/* Resumes the calls that wait for room. */
void grpc_lane_review(struct timer *timer);

shunt_status grpc_on_room(shunt_grpc_stream *stream, size_t size, uint8_t **room);
void grpc_on_message(shunt_grpc_stream *stream);
bool grpc_on_may_hold(shunt_grpc_stream *stream, size_t size);
bool grpc_on_may_collect(shunt_grpc_stream *stream, size_t size);

/* ---- gather.c ---- */

/* The first outgoing frame's message with its bulk inside. False until that has been gathered. */
bool grpc_gather(struct grpc_call *call, shunt_bytes *message);

/* Stops gathering for the call, and frees what it has gathered. */
void grpc_gather_end(struct grpc_call *call);

/* From the lane's task: begins what has been waiting for its turn. */
void grpc_gather_review(struct grpc_lane *lane);

/* A GRANT or a VERDICT. */
void grpc_gather_take_frame(struct grpc_lane *lane, struct frame_buf *buf);

/* The lane's `send_payload`. */
size_t grpc_gather_payload(shunt_lane *lane, uint32_t tag, const shunt_segment *segments,
                           size_t count);

/* ---- client_side.c and server_side.c ---- */

/* The wire has failed: passes on what did arrive, and hands back the calls that never left. */
void grpc_client_salvage(struct grpc_lane *lane);

/* Has the server watch for a stall while this lane keeps memory for its client. */
void grpc_server_watch(struct grpc_lane *lane);

shunt_time grpc_server_deadline(const struct grpc_call *call);

/* Whether it has no call that a drain must wait for. */
bool grpc_server_owes_nothing(const struct grpc_lane *lane);

/* ---- server_waits.c ---- */

extern const struct lane_waits grpc_server_waits;

/* A call has begun to wait for a limit. Does nothing on a client's lane. */
void grpc_server_note_wait(const struct grpc_lane *lane);

#endif
