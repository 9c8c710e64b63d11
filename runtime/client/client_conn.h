/* A client's end of a connection. */
#ifndef CLIENT_CLIENT_CONN_H
#define CLIENT_CLIENT_CONN_H

#include "client/call_queue.h"
#include "client/liveness.h"
#include "client/method_numbers.h"

/*
 * A call's place on the wire. It stays busy until the server's REPLY, even if the call ends
 * earlier, so that a late frame cannot meet a newer call.
 */
struct slot {
    shunt_call *call; /* NULL once the call has ended */
    struct slot *next_free;
    struct client_conn *conn;
    bool busy;
    struct send_queue sendq;
};

struct client_conn {
    struct list link; /* in the call_queue's `ready`, `passed_over` or `leaving` */
    struct slot *free_slots;
    struct slot **slots;
    uint32_t slot_count, slot_capacity;
    uint32_t call_count;
    bool is_leaving;
    bool is_pipelining; /* as the server has been told */
    bool has_flushed_pipelining;
    bool is_dismissed;    /* by a final GOAWAY */
    bool is_retired;      /* it leaves by the wish of this end */
    bool clock_misjudged; /* the server thought that a deadline had passed which had not */
    struct method_numbers methods;
    struct call_queue *queue;
    struct task on_idle;
    struct connection base;
    struct liveness liveness;
};

/* Adds a connection to the call_queue. NULL when out of memory, and the caller keeps the lane. */
struct client_conn *client_conn_open(struct call_queue *queue, shunt_lane *lane,
                                     const struct conn_params *params);

/* Gives it no more calls, and closes it once those that it has are over. No hook is told. */
void client_conn_retire(struct client_conn *conn);

/* The same, but the channel is told to connect again. */
void client_conn_replace(struct client_conn *conn);

/* Frees it, and leaves its calls in the call_queue's `lingering`. */
void client_conn_close(struct client_conn *conn);

static inline bool client_conn_has_room(const struct client_conn *conn)
{
    return conn->free_slots || conn->slot_count < conn->base.params.max_calls;
}

static inline bool client_conn_can_bind(const struct client_conn *conn, const shunt_method *method)
{
    return conn->methods.count < METHODS_MAX || method_numbers_find(&conn->methods, method)->method;
}

/* Sends the packed request of a call, which then is in a slot; or fails and leaves it as it was. */
shunt_status client_conn_send_packed(struct client_conn *conn, shunt_call *call);

/* Takes a call out of its slot, and tells the server why. */
void client_conn_cancel(shunt_call *call, shunt_status why);

/* The same for a slot's call, of which the server is told only if it `has_left`, even in part. */
void client_conn_vacate(struct slot *slot, bool has_left, shunt_status why);

/*
 * A draining server takes a connection for idle if it sees no call on it. But all calls after the
 * first may lie where it cannot see them, so it is told while there are such.
 */
void client_conn_begin_pipelining(struct client_conn *conn);

/* After a start outside a round: whether the server must hear of it at once. The caller flushes. */
static inline bool client_conn_must_show_calls(struct client_conn *conn)
{
    if (likely(conn->has_flushed_pipelining))
        return false;
    conn->has_flushed_pipelining = conn->is_pipelining;
    return true;
}

/* Whether some of the slot's CALL frame, or all, is still in the outbox. */
static inline bool slot_holds_call_frame(const struct slot *slot)
{
    const struct frame_buf *first = slot->sendq.bufs.first;

    return first && frame_buf_header(first).type == FRAME_CALL;
}

/* Puts the call into the first free slot, for which its CALL frame was written. */
static inline void client_conn_take_slot(struct client_conn *conn, shunt_call *call)
{
    struct slot *slot = conn->free_slots;

    conn->free_slots = slot->next_free;
    slot->busy = true;
    slot->call = call;
    call->slot = slot;
    call_set_state(call, CALL_SENT);
    conn->call_count++;
    if (!conn->is_pipelining && unlikely(conn->call_count > 1))
        client_conn_begin_pipelining(conn);
}

/* Completes the header of a CALL. False if it needs a new slot or method number, or must wait. */
static ALWAYS_INLINE bool client_conn_address(struct client_conn *conn, const shunt_method *method,
                                              struct frame_header *header)
{
    const struct method_number *entry = method_numbers_find(&conn->methods, method);

    if (unlikely(!conn->free_slots || entry->method != method || conn->base.outbox.holds_calls))
        return false;
    header->code = entry->number;
    header->slot = conn->free_slots->sendq.slot;
    return true;
}

#endif
