/* A client's end: it plays a Shunt server to its client_conn. */
#include <stdio.h>

#include "base/error.h"
#include "client/client_conn.h"
#include "client/recall.h"
#include "grpc/parts.h"

enum {
    SALVAGED_WINDOWS = 32 /* a window of the smallest messages costs half as many */
};

/* ---- Ending ---- */

static void cancel(struct grpc_call *call)
{
    grpc_call_stop_retrying(call);
    grpc_call_drop_unsent(call);
    call->has_failed = call->ignores_input = true;
    if (call->stream)
        call->lane->grpc->cancel(call->stream);
    grpc_lane_wake(call->lane);
}

/* A server resets a call at its deadline too, which may come just before this end's own timer. */
static bool has_expired(const struct grpc_call *call, shunt_status status)
{
    return status == SHUNT_CANCELLED &&
           call->deadline <= scheduler_now(call->lane->scheduler) + DEADLINE_SKEW;
}

/* It may free the call. */
static void fail(struct grpc_call *call, shunt_status status, const char *why)
{
    const struct connection *connection = grpc_lane_connection(call->lane);
    struct frame_header reply = {
        FRAME_REPLY,
        .code = (uint16_t)(has_expired(call, status) ? SHUNT_DEADLINE_EXCEEDED : status),
        .slot = call->slot};
    char text[ERROR_TEXT_MAX];

    cancel(call);
    if (!call->has_slot || !connection)
        return;
    snprintf(text, sizeof text, "%.800s (server %s)", why, connection->params.peer);
    grpc_lane_notify(call->lane, reply, text, strlen(text));
    grpc_call_leave_slot(call);
}

/* For a call that the server has not acted on. It may free the call. */
static void retry(struct grpc_call *call)
{
    struct grpc_lane *lane = call->lane;

    grpc_lane_raise_notices(lane);

    struct connection *connection = grpc_lane_connection(lane);
    for (struct frame_buf *buf; call->may_retry && (buf = grpc_call_dequeue(call));)
        frame_queue_push(&call->kept, buf);
    if (call->may_retry && connection &&
        recall_refused(container_of(connection, struct client_conn, base), call->slot, &call->kept,
                       call->stream && call->stream->has_left))
        grpc_call_leave_slot(call);
    else
        fail(call, SHUNT_UNAVAILABLE,
             "the server did not take the call, which has not run; make it again");
}

static void raise_goaway(struct grpc_lane *lane)
{
    lane->has_goaway = true;
    if (grpc_lane_connection(lane))
        grpc_lane_raise(lane, &(struct frame_header){.type = FRAME_GOAWAY}, FRAME_HEADER_SIZE);
}

static void retry_blocked(struct grpc_lane *lane)
{
    for (struct list *link; (link = list_pop(&lane->blocked));)
        retry(container_of(link, struct grpc_call, turn));
}

/* The server has sent them, and may have gone for good reason, so their streams' windows widen. */
static void pass_on_held_messages(struct grpc_lane *lane)
{
    uint32_t window = lane->window;

    lane->window = (uint32_t)min_size((size_t)window * SALVAGED_WINDOWS, UINT32_MAX);
    grpc_lane_connection(lane)->params.stream_window = lane->window;
    list_for_each (link, &lane->calls)
        grpc_call_resume(container_of(link, struct grpc_call, link));
    while (lane->grpc->receive(lane->session, NULL, 0) == SHUNT_WOULD_BLOCK)
        continue;
    lane->window = window;
    if (grpc_lane_connection(lane))
        grpc_lane_connection(lane)->params.stream_window = window;
}

void grpc_client_salvage(struct grpc_lane *lane)
{
    pass_on_held_messages(lane);
    list_for_each (link, &lane->calls) {
        struct grpc_call *call = container_of(link, struct grpc_call, link);

        if (call->has_slot && call->stream && !call->stream->has_left)
            list_append(&lane->blocked, &call->turn);
    }
    list_move_all(&lane->blocked, &lane->wanting_stream);
    retry_blocked(lane);
    grpc_lane_raise_notices(lane);
}

/* ---- Requests ---- */

static bool begin_frame(struct grpc_call *call, struct frame_header header,
                        const struct opened_envelope *opened)
{
    (void)opened;
    return header.type == FRAME_MESSAGE ||
           (header.type == FRAME_CALL && !(call->flags & SHUNT_METHOD_CLIENT_STREAMS));
}

static void end_frame(struct grpc_call *call, struct frame_buf *buf)
{
    if (frame_buf_header(buf).type == FRAME_CLOSE_SEND ||
        !(call->flags & SHUNT_METHOD_CLIENT_STREAMS))
        call->lane->grpc->finish(call->stream, NULL);
}

/* Only now, so that the timeout that it sends leaves out the wait. */
static void open_stream(struct grpc_call *call, struct frame_buf *buf)
{
    struct grpc_lane *lane = call->lane;
    struct opened_envelope opened = grpc_open_frame(buf);
    shunt_grpc_request request = {call->method, SHUNT_FOREVER,
                                  grpc_metadata_bytes(&opened.headers)};

    if (frame_buf_header(buf).flags & FRAME_HAS_DEADLINE) {
        call->deadline = opened.deadline;
        request.timeout = time_subtract(opened.deadline, scheduler_now(lane->scheduler));
    }

    shunt_grpc_stream *stream = lane->grpc->start(lane->session, &request);
    if (stream) {
        grpc_call_take_stream(call, stream);
    } else {
        list_append(&lane->blocked, &call->turn);
        grpc_lane_wake(lane);
    }
}

static void serve(struct grpc_lane *lane)
{
    for (struct list *link;
         lane->grpc->has_room(lane->session) && (link = list_pop(&lane->wanting_stream));) {
        struct grpc_call *call = container_of(link, struct grpc_call, turn);

        open_stream(call, call->outgoing.first);
        grpc_call_send_next(call);
    }
    if (!list_empty(&lane->blocked))
        raise_goaway(lane);
    retry_blocked(lane);
}

/* NULL, and the lane fails, when out of memory. */
static struct grpc_call *start(struct grpc_lane *lane, struct frame_buf *buf)
{
    struct frame_header header = frame_buf_header(buf);

    if (header.code >= lane->method_count)
        return NULL;

    const shunt_method *method = lane->methods[header.code];
    struct grpc_call *call = grpc_call_new(lane, method, 0);
    if (!call || !grpc_call_take_slot(call, header.slot))
        return NULL;
    call->may_retry = true;
    call->method = method->name;
    call->deadline = SHUNT_FOREVER;
    if (likely(list_empty(&lane->wanting_stream) && lane->grpc->has_room(lane->session)))
        open_stream(call, buf);
    else
        list_append(&lane->wanting_stream, &call->turn);
    return call;
}

static void bind_method(struct grpc_lane *lane, uint16_t number)
{
    const struct client_conn *conn =
        container_of(grpc_lane_connection(lane), struct client_conn, base);
    const shunt_method **methods = number == lane->method_count
                                       ? realloc(lane->methods, (number + 1U) * sizeof *methods)
                                       : NULL;

    if (!methods) {
        grpc_lane_fail_no_memory(lane);
        return;
    }
    methods[lane->method_count++] = method_numbers_method(&conn->methods, number);
    lane->methods = methods;
}

static void take_control_frame(struct grpc_lane *lane, struct grpc_call *call,
                               const struct frame_buf *buf)
{
    struct frame_header header = frame_buf_header(buf);

    if (header.type == FRAME_BIND) {
        bind_method(lane, header.code);
    } else if (header.type == FRAME_CANCEL && call && call->stream) {
        cancel(call);
    } else if (header.type == FRAME_CANCEL && call) {
        fail(call, SHUNT_CANCELLED, "the call was cancelled");
    } else if (header.type == FRAME_PULL) {
        lane->is_probing = true;
        lane->probe = header.slot;
        lane->grpc->probe(lane->session);
    }
}

static void take_frame(struct grpc_lane *lane, struct frame_buf *buf)
{
    struct frame_header header = frame_buf_header(buf);
    struct grpc_call *call =
        header.type == FRAME_CALL ? start(lane, buf) : grpc_lane_find(lane, header.slot);

    if (header.type != FRAME_CALL && header.type != FRAME_MESSAGE &&
        header.type != FRAME_CLOSE_SEND) {
        take_control_frame(lane, call, buf);
        frame_buf_free(buf);
        return;
    }
    /* Its stream lets go of the values once they have been gathered. */
    if (call && header.type == FRAME_MESSAGE && (header.flags & FRAME_HAS_BULK))
        grpc_call_stop_retrying(call);
    grpc_call_queue(lane, call, buf);
}

/* ---- Responses ---- */

/* NULL, and the lane fails, when out of memory. */
static struct frame_buf *write_frame(struct grpc_lane *lane, const struct envelope *envelope)
{
    size_t size = envelope_size(envelope);
    struct frame_buf *buf = frame_buf_new(size);

    if (buf)
        envelope_write(envelope, buf->bytes, size, 0, NULL);
    else
        grpc_lane_fail_no_memory(lane);
    return buf;
}

static struct shunt_metadata metadata_of(shunt_bytes bytes)
{
    return (struct shunt_metadata){(uint8_t *)bytes.data, .size = (uint32_t)bytes.size};
}

static void on_headers(shunt_grpc_stream *stream, shunt_bytes bytes)
{
    struct grpc_call *call = stream->owner;
    struct envelope envelope = {.header = {FRAME_HEADERS, .slot = call->slot}};
    struct shunt_metadata headers = metadata_of(bytes);

    grpc_call_stop_retrying(call);
    if (call->ignores_input)
        return;
    if (likely(bytes.size == 0)) {
        grpc_lane_raise(call->lane, &envelope.header, FRAME_HEADER_SIZE);
        return;
    }
    envelope_add_headers(&envelope, &headers);

    struct frame_buf *buf = write_frame(call->lane, &envelope);
    if (buf)
        grpc_lane_raise(call->lane, buf->bytes, buf->size);
    frame_buf_free(buf);
}

/* Takes over the message, which may be NULL. */
static struct frame_buf *write_reply(const struct grpc_call *call,
                                     const shunt_grpc_outcome *outcome, struct frame_buf *message)
{
    struct envelope envelope = {
        .header = {FRAME_REPLY, .code = (uint16_t)outcome->status, .slot = call->slot}};
    struct shunt_metadata trailers = metadata_of(outcome->trailers);

    envelope_add_trailers(&envelope, &trailers);
    if (outcome->status != SHUNT_OK) {
        envelope.text = (shunt_str){outcome->text.data, min_size(outcome->text.size, METADATA_MAX)};
    } else if (likely(message && trailers.size == 0)) {
        frame_write_header(message->bytes, envelope.header);
        return message;
    } else if (message) {
        envelope.text = (shunt_str){(const char *)message->bytes + FRAME_HEADER_SIZE,
                                    message->size - FRAME_HEADER_SIZE};
    }

    struct frame_buf *buf = write_frame(call->lane, &envelope);
    frame_buf_free(message);
    return buf;
}

static void on_ended(shunt_grpc_stream *stream, const shunt_grpc_outcome *outcome)
{
    struct grpc_call *call = stream->owner;

    if (call->ignores_input)
        return;
    if (outcome->status == SHUNT_OK && !grpc_call_receives_stream(call) && !call->incoming) {
        fail(call, SHUNT_INTERNAL, "the method has one reply, but the server sent none");
        return;
    }

    struct frame_buf *reply = write_reply(call, outcome, grpc_call_take_incoming(call));
    grpc_call_stop_retrying(call);
    grpc_call_drop_unsent(call);
    grpc_call_leave_slot(call);
    if (reply)
        grpc_lane_deliver(call->lane, reply);
}

static void on_broken(shunt_grpc_stream *stream, shunt_status status, const char *why)
{
    fail(stream->owner, status, why);
}

/* A call that still has its slot was cancelled by this end, or refused. */
static void on_closed(shunt_grpc_stream *stream, bool never_ran)
{
    struct grpc_call *call = stream->owner;

    if (call->has_slot && never_ran)
        retry(call);
    else if (call->has_slot)
        fail(call, SHUNT_CANCELLED, "the call was cancelled");
    grpc_call_leave_stream(call);
}

static void on_goaway(void *opaque, const char *why)
{
    struct grpc_lane *lane = opaque;

    if (*why && !lane->goaway_reason)
        lane->goaway_reason = strdup(why);
    raise_goaway(lane);
}

static void on_probe_answered(void *opaque)
{
    struct grpc_lane *lane = opaque;
    struct frame_header answer = {FRAME_VERDICT, .code = SHUNT_ABORTED, .slot = lane->probe};

    if (!lane->is_probing)
        return;
    lane->is_probing = false;
    grpc_lane_raise(lane, &answer, sizeof answer);
}

static const shunt_grpc_events events = {
    .size = sizeof events,
    .ready = grpc_lane_on_ready,
    .goaway = on_goaway,
    .probe_answered = on_probe_answered,
    .headers = on_headers,
    .room = grpc_on_room,
    .message = grpc_on_message,
    .ended = on_ended,
    .broken = on_broken,
    .closed = on_closed,
    .sent = grpc_on_sent,
    .may_hold = grpc_on_may_hold,
    .may_collect = grpc_on_may_collect,
};

const struct grpc_side grpc_client_side = {
    &events, SHUNT_METHOD_SERVER_STREAMS, take_frame, begin_frame, end_frame, fail, serve};
