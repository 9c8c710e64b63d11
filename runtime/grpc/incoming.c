/*
 * The messages that a call receives. One that finds its stream's window or the server's budget used
 * up waits in the plugin, and HTTP/2 then holds its sender back.
 */
#include "grpc/parts.h"

#define REVIEW_INTERVAL (2 * SHUNT_MS)

enum {
    LIGHT_STREAM_MAX = 4096, /* unread; such a stream's small messages pass whatever the budget */
    LIGHT_CONNECTION_MAX = 65536, /* held; such a connection may open calls on a tight budget */
};

void grpc_call_resume(struct grpc_call *call)
{
    list_remove(&call->wait);
    if (!call->stream)
        return;
    call->lane->grpc->resume(call->stream);
    grpc_lane_wake(call->lane);
}

void grpc_call_take_credit(struct grpc_call *call, uint32_t credit)
{
    if (!call)
        return;
    if (call->uncredited >= call->lane->window)
        grpc_call_resume(call);
    call->uncredited -= credit;
}

/* ---- The budgets ---- */

/* No event announces the room that other connections and workers give back. */
void grpc_lane_review(struct timer *timer)
{
    struct grpc_lane *lane = container_of(timer, struct grpc_lane, review);

    while (!list_empty(&lane->wanting_room))
        grpc_call_resume(container_of(lane->wanting_room.next, struct grpc_call, wait));
}

static void wait_for_room(struct grpc_call *call)
{
    struct grpc_lane *lane = call->lane;

    call->receiving_in = grpc_lane_connection(lane)->stall.period; /* the client is not to blame */
    if (!list_linked(&call->wait))
        list_append(&lane->wanting_room, &call->wait);
    if (!timer_running(&lane->review))
        timer_start(lane->scheduler, &lane->review, REVIEW_INTERVAL);
    grpc_server_note_wait(lane);
}

static void set_charge(struct grpc_call *call, size_t size)
{
    struct connection *connection = grpc_lane_connection(call->lane);

    if (likely(size == call->charged) || !connection)
        return;
    call->lane->charged_in += size - call->charged;
    budget_set(&connection->budget, connection->budget.used + size - call->charged);
    call->charged = size;
    call->receiving_in = connection->stall.period;
}

/* Changes a call's part of the budget. False, with that at 0, if there is no room. */
static bool set_part(struct atomic_budget *budget, size_t *part, size_t size)
{
    if (*part > 0)
        atomic_budget_give(budget, *part);
    *part = size > 0 && atomic_budget_take(budget, size) ? size : 0;
    return *part == size;
}

bool grpc_call_charge_opening(struct grpc_call *call)
{
    struct atomic_budget *held = &call->lane->held;

    return likely(call->opening_size <= UNCHARGED_MAX) ||
           ((held->used < LIGHT_CONNECTION_MAX || !atomic_budget_is_tight(held)) &&
            set_part(held, &call->held_opening, call->opening_size));
}

void grpc_call_refund_opening(struct grpc_call *call)
{
    set_part(&call->lane->held, &call->held_opening, 0);
}

bool grpc_on_may_hold(shunt_grpc_stream *stream, size_t size)
{
    struct grpc_call *call = stream->owner;

    return grpc_lane_connection(call->lane) && set_part(&call->lane->held, &call->held, size);
}

/* It has a budget of its own, which the streams that wait for it cannot use up. */
bool grpc_on_may_collect(shunt_grpc_stream *stream, size_t size)
{
    struct grpc_call *call = stream->owner;
    const struct connection *connection = grpc_lane_connection(call->lane);

    if (!connection)
        return false;
    if (!set_part(&call->lane->collected, &call->collecting, size)) {
        wait_for_room(call);
        return false;
    }
    list_remove(&call->wait);
    call->receiving_in = connection->stall.period;
    return true;
}

void grpc_call_release_input(struct grpc_call *call)
{
    set_charge(call, 0);
    set_part(&call->lane->held, &call->held, 0);
    grpc_call_refund_opening(call);
    set_part(&call->lane->collected, &call->collecting, 0);
}

/* ---- Messages ---- */

/* What is in the backlog has yet to be charged, and would then be refused. */
static bool has_room(const struct grpc_call *call, const struct connection *connection, size_t size)
{
    const struct budget *budget = &connection->budget;
    size_t ahead = connection->backlog.bytes;

    return (size <= UNCHARGED_MAX && call->uncredited <= LIGHT_STREAM_MAX) ||
           (budget_admits(budget, ahead + size) &&
            (ahead == 0 || budget->used + ahead + size <= budget->limit));
}

static shunt_status fail(struct grpc_call *call, shunt_status status, const char *why)
{
    call->lane->side->fail(call, status, why);
    return status;
}

static shunt_status refuse_second_message(struct grpc_call *call)
{
    if (call->opening_size > 0)
        return fail(call, SHUNT_UNIMPLEMENTED, "the method takes one request, but a second came");
    return fail(call, SHUNT_INTERNAL, "the method has one reply, but the server sent a second");
}

/* In its frame. */
static size_t start_of_message(const struct grpc_call *call)
{
    return grpc_call_receives_stream(call) || !call->opening_size ? FRAME_HEADER_SIZE
                                                                  : call->opening_size;
}

shunt_status grpc_on_room(shunt_grpc_stream *stream, size_t size, uint8_t **room)
{
    struct grpc_call *call = stream->owner;
    const struct connection *connection = grpc_lane_connection(call->lane);
    bool is_of_stream = grpc_call_receives_stream(call);
    size_t start = start_of_message(call);

    if (!connection || call->ignores_input)
        return SHUNT_END_OF_STREAM;
    if (call->incoming)
        return refuse_second_message(call);
    if (is_of_stream && (!call->has_slot || call->uncredited >= call->lane->window))
        return SHUNT_WOULD_BLOCK;
    if (!has_room(call, connection, start + size)) {
        wait_for_room(call);
        return SHUNT_WOULD_BLOCK;
    }

    list_remove(&call->wait);
    call->incoming = frame_buf_new(start + size);
    if (!call->incoming)
        return fail(call, SHUNT_RESOURCE_EXHAUSTED, "the receiver is out of memory");
    set_charge(call, start + size > UNCHARGED_MAX ? start + size : 0);
    *room = call->incoming->bytes + start;
    return SHUNT_OK;
}

struct frame_buf *grpc_call_take_incoming(struct grpc_call *call)
{
    struct frame_buf *buf = call->incoming;

    call->incoming = NULL;
    set_charge(call, 0);
    return buf;
}

/* The plugin has allowed for bulk, and the rest of a message must keep to the ordinary limit. */
static shunt_status check_plain_size(const struct grpc_call *call)
{
    const struct connection *connection = grpc_lane_connection(call->lane);
    size_t start = start_of_message(call);
    shunt_bytes message = {call->incoming->bytes + start, call->incoming->size - start};

    if (!connection || likely(message.size <= connection->params.max_message))
        return SHUNT_OK;
    memset(call->incoming->bytes + call->incoming->size, 0, SHUNT_DECODE_SLACK);

    size_t size = message.size - codec_inline_bulk_size(call->incoming_type, message, 1);
    return size <= connection->params.max_message
               ? SHUNT_OK
               : error_too_large(call->incoming_type, size, connection->params.max_message);
}

/* A single message stays until the end of the input, which must show that it was the only one. */
void grpc_on_message(shunt_grpc_stream *stream)
{
    struct grpc_call *call = stream->owner;

    if (!call->ignores_input && check_plain_size(call) != SHUNT_OK)
        fail(call, SHUNT_RESOURCE_EXHAUSTED, shunt_last_error());
    if (!grpc_call_receives_stream(call) && !call->ignores_input)
        return;

    struct frame_buf *buf = grpc_call_take_incoming(call);
    if (call->ignores_input) {
        frame_buf_free(buf);
        return;
    }
    frame_write_header(buf->bytes, (struct frame_header){FRAME_MESSAGE, .slot = call->slot});
    call->uncredited += stream_frame_cost(buf->size);
    grpc_lane_deliver(call->lane, buf);
}
