/* A server's end: it plays a Shunt client to its server_conn. */
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "grpc/parts.h"
#include "server/server_conn.h"

enum {
    UNCOUNTED_FIELDS_MAX = 512,
    UNCHECKED_REPLIES_MAX = 4096 /* unsent bytes; past that, calls must ask for admission */
};

/* NULL once the lane has been abandoned. */
static struct server_conn *conn_of(const struct grpc_lane *lane)
{
    struct connection *connection = grpc_lane_connection(lane);

    return connection ? container_of(connection, struct server_conn, base) : NULL;
}

static void notify_cancel(struct grpc_call *call, shunt_status why)
{
    if (call->has_slot && !call->has_failed)
        grpc_lane_notify(
            call->lane,
            (struct frame_header){FRAME_CANCEL, .code = (uint16_t)why, .slot = call->slot}, NULL,
            0);
    call->has_failed = call->ignores_input = true;
}

/* ---- Answers ---- */

/* The connection judges that by its outbox, which this lane leaves empty. */
static void have_admission_checked(const struct grpc_lane *lane)
{
    if (unlikely(lane->charged_out > UNCHECKED_REPLIES_MAX) && conn_of(lane))
        conn_of(lane)->checked_from = 0;
}

static bool begin_frame(struct grpc_call *call, struct frame_header header,
                        const struct opened_envelope *opened)
{
    bool has_message =
        header.type == FRAME_MESSAGE || (header.type == FRAME_REPLY && header.code == SHUNT_OK &&
                                         !(call->flags & SHUNT_METHOD_SERVER_STREAMS));

    if (!call->has_headers &&
        (has_message || header.type == FRAME_HEADERS || opened->headers.size)) {
        call->has_headers = true;
        call->headers_size = opened->headers.size;
        call->lane->grpc->send_headers(call->stream, grpc_metadata_bytes(&opened->headers));
    }
    return has_message;
}

static void end_frame(struct grpc_call *call, struct frame_buf *buf)
{
    struct frame_header header = frame_buf_header(buf);
    char text[ERROR_TEXT_MAX / 4];

    if (header.type != FRAME_REPLY)
        return;

    struct opened_envelope opened = grpc_open_frame(buf);
    shunt_grpc_outcome outcome = {(shunt_status)header.code,
                                  .trailers = grpc_metadata_bytes(&opened.trailers)};
    if (header.code != SHUNT_OK && header.arg != REFUSAL_NONE) {
        snprintf(text, sizeof text, "the server refused the call: %s", refusal_text(header.arg));
        outcome.text = shunt_str_of(text);
    } else if (header.code != SHUNT_OK) {
        outcome.text = (shunt_str){(const char *)opened.message, opened.message_size};
    }

    size_t size = call->headers_size + outcome.trailers.size + outcome.text.size;
    if (unlikely(size > UNCOUNTED_FIELDS_MAX))
        grpc_call_count_fields(call, size);
    call->lane->grpc->finish(call->stream, &outcome);
}

static void count_unseen_failure(const struct grpc_call *call, shunt_status status)
{
    const struct server_conn *conn = conn_of(call->lane);

    if (!conn || call->has_started)
        return;

    struct method_stats *stats = conn->bindings[frame_read_header(call->opening).code].stats;
    counter_add(&stats->calls, 1);
    counter_add(&stats->errors[status], 1);
}

/* If the server has given up on the call already, its own status says why the bulk has gone. */
static void fail(struct grpc_call *call, shunt_status status, const char *why)
{
    const struct frame_buf *last = call->outgoing.first ? call->outgoing.last : NULL;
    struct frame_header given = last ? frame_buf_header(last) : (struct frame_header){0};
    bool has_given_up = given.type == FRAME_REPLY && given.code != SHUNT_OK;
    struct frame_buf *reply = frame_buf_of(
        (struct frame_header){FRAME_REPLY, .code = has_given_up ? given.code : (uint16_t)status},
        why, has_given_up ? 0 : strlen(why));

    count_unseen_failure(call, status);
    list_remove(&call->turn);
    grpc_call_drop_unsent(call);
    if (reply)
        grpc_call_queue(call->lane, call, reply);
    else
        grpc_lane_fail_no_memory(call->lane);
    call->is_answered = true;
    notify_cancel(call, status);
}

static void free_slot(struct grpc_call *call)
{
    struct grpc_lane *lane = call->lane;

    lane->slots[call->slot].next_free = lane->first_free;
    lane->first_free = call->slot + 1;
    grpc_call_leave_slot(call);
    if (!list_empty(&lane->blocked))
        grpc_lane_wake(lane);
    if (!list_empty(&lane->wanting_room))
        grpc_call_resume(container_of(lane->wanting_room.next, struct grpc_call, wait));
}

/* A client that waits to send might never read the answer. */
static void discard_input(struct grpc_call *call)
{
    call->ignores_input = true;
    if (!call->has_input_ended)
        grpc_call_resume(call);
}

static void take_reply(struct grpc_call *call, struct frame_buf *buf)
{
    struct grpc_lane *lane = call->lane;

    call->is_answered = true;
    call->answered_in = grpc_lane_connection(lane)->stall.period;
    discard_input(call);
    grpc_call_queue(lane, call, buf);
    free_slot(call);
}

static void take_frame(struct grpc_lane *lane, struct frame_buf *buf)
{
    struct frame_header header = frame_buf_header(buf);
    struct grpc_call *call = grpc_lane_find(lane, header.slot);

    if (header.type == FRAME_REPLY && call) {
        take_reply(call, buf);
    } else if (header.type == FRAME_MESSAGE || header.type == FRAME_HEADERS) {
        grpc_call_queue(lane, call, buf);
    } else {
        if (header.type == FRAME_GOAWAY)
            lane->grpc->goaway(lane->session, header.code == GOAWAY_FINAL);
        else if (header.type == FRAME_CLOSE_SEND && call)
            discard_input(call);
        frame_buf_free(buf);
    }
    have_admission_checked(lane);
}

/* ---- Requests ---- */

static bool has_free_slot(const struct grpc_lane *lane)
{
    const struct connection *connection = grpc_lane_connection(lane);

    return connection && (lane->first_free || lane->slot_count < connection->params.max_calls);
}

static void raise_close_send(const struct grpc_call *call)
{
    struct frame_header header = {FRAME_CLOSE_SEND, .slot = call->slot};

    if (!call->ignores_input)
        grpc_lane_raise(call->lane, &header, sizeof header);
}

static void start(struct grpc_call *call)
{
    struct grpc_lane *lane = call->lane;
    uint32_t slot = lane->first_free ? lane->first_free - 1 : lane->slot_count;

    if (!grpc_call_take_slot(call, slot))
        return;
    lane->first_free = lane->slots[slot].next_free;
    call->has_started = true;
    grpc_call_refund_opening(call);
    shunt_store32(call->opening + offsetof(struct frame_header, slot), slot);
    have_admission_checked(lane);
    if (grpc_call_receives_stream(call)) {
        grpc_lane_raise(lane, call->opening, call->opening_size);
        if (call->has_input_ended)
            raise_close_send(call);
        return;
    }

    struct frame_buf *buf = grpc_call_take_incoming(call);
    memcpy(buf->bytes, call->opening, call->opening_size);
    grpc_lane_deliver(lane, buf);
}

/* A cancelled call leaves HTTP/2 at once, but keeps its slot until its handler has answered. */
static void start_or_wait(struct grpc_call *call)
{
    if (likely(list_empty(&call->lane->blocked) && has_free_slot(call->lane))) {
        start(call);
        return;
    }
    list_append(&call->lane->blocked, &call->turn);
    grpc_server_note_wait(call->lane);
}

static void serve(struct grpc_lane *lane)
{
    for (struct list *link; has_free_slot(lane) && (link = list_pop(&lane->blocked));) {
        struct grpc_call *call = container_of(link, struct grpc_call, turn);

        grpc_call_resume(call);
        start(call);
    }
}

static void refuse(const struct grpc_lane *lane, shunt_grpc_stream *stream, shunt_status status,
                   const char *why)
{
    lane->grpc->finish(stream, &(shunt_grpc_outcome){status, .text = shunt_str_of(why)});
}

static void refuse_method(const struct grpc_lane *lane, shunt_grpc_stream *stream,
                          const char *method, shunt_status status, enum refusal refusal)
{
    char name[200], why[320];

    text_escape(name, sizeof name, method, strlen(method));
    snprintf(why, sizeof why, "the server refused %s: %s", name, refusal_text(refusal));
    refuse(lane, stream, status, why);
}

/* NULL when out of memory. */
static struct grpc_call *make_call(struct grpc_lane *lane, const struct method_entry *entry,
                                   uint16_t number, const shunt_grpc_request *request)
{
    struct shunt_metadata metadata = {(uint8_t *)request->metadata.data,
                                      .size = (uint32_t)request->metadata.size};
    struct envelope envelope = {.header = {FRAME_CALL, .code = number}};

    if (request->timeout != SHUNT_FOREVER) {
        envelope.header.flags |= FRAME_HAS_DEADLINE;
        envelope.deadline = time_add(lane->received_at, request->timeout);
    }
    envelope_add_headers(&envelope, &metadata);

    size_t size = envelope_overhead(&envelope);
    struct grpc_call *call = grpc_call_new(lane, entry->method, size);
    if (call)
        envelope_write(&envelope, call->opening, size, 0, NULL);
    return call;
}

static void on_opened(void *opaque, shunt_grpc_stream *stream, const shunt_grpc_request *request)
{
    struct grpc_lane *lane = opaque;
    struct server_conn *conn = conn_of(lane);
    uint16_t number;

    if (!conn)
        return;

    const struct method_entry *entry =
        method_table_route(conn->conns->method_table, request->method, SHUNT_METHOD_STREAMS);
    if (!entry) {
        counter_add(&conn->conns->stats.unknown_calls, 1);
        refuse_method(lane, stream, request->method, SHUNT_UNIMPLEMENTED, REFUSAL_NO_METHOD);
        return;
    }

    enum refusal refusal = server_conn_bind(conn, entry, request->method, &number);
    struct grpc_call *call = refusal ? NULL : make_call(lane, entry, number, request);
    if (!call) {
        refuse_method(lane, stream, request->method, SHUNT_RESOURCE_EXHAUSTED,
                      refusal ? refusal : REFUSAL_NO_MEMORY);
        return;
    }
    lane->held.shared = &conn->conns->totals->held;
    lane->held.limit = lane->held.shared->limit / 2;
    lane->collected.shared = &conn->conns->totals->collected;
    lane->collected.limit = lane->collected.shared->limit / 2;
    if (!grpc_call_charge_opening(call)) {
        grpc_call_free(call);
        refuse(lane, stream, SHUNT_RESOURCE_EXHAUSTED,
               "the server has no room for the metadata of more calls (SHUNT_MAX_BUFFERED)");
        return;
    }
    conn->lane_waits = &grpc_server_waits;
    call->opened_at = lane->received_at;
    call->receiving_in = conn->base.stall.period;
    grpc_call_take_stream(call, stream);
    if (grpc_call_receives_stream(call))
        start_or_wait(call);
}

static void on_ended(shunt_grpc_stream *stream, const shunt_grpc_outcome *outcome)
{
    struct grpc_call *call = stream->owner;

    (void)outcome;
    call->has_input_ended = true;
    if (call->ignores_input)
        return;
    if (!grpc_call_receives_stream(call) && !call->incoming)
        fail(call, SHUNT_UNIMPLEMENTED, "the method takes one request, but none came");
    else if (!grpc_call_receives_stream(call))
        start_or_wait(call);
    else if (call->has_started)
        raise_close_send(call);
}

static void on_broken(shunt_grpc_stream *stream, shunt_status status, const char *why)
{
    struct grpc_call *call = stream->owner;

    frame_buf_free(grpc_call_take_incoming(call));
    if (!call->is_answered)
        fail(call, status, why);
}

shunt_time grpc_server_deadline(const struct grpc_call *call)
{
    shunt_time deadline = SHUNT_FOREVER;

    if (frame_read_header(call->opening).flags & FRAME_HAS_DEADLINE)
        memcpy(&deadline, call->opening + FRAME_HEADER_SIZE, sizeof deadline);
    return deadline;
}

/* A client resets a call at its deadline too, which may come just before the server's own timer. */
static shunt_status reason_for_reset(struct grpc_call *call)
{
    return grpc_server_deadline(call) <= scheduler_now(call->lane->scheduler) + DEADLINE_SKEW
               ? SHUNT_DEADLINE_EXCEEDED
               : SHUNT_CANCELLED;
}

static void on_closed(shunt_grpc_stream *stream, bool never_ran)
{
    struct grpc_call *call = stream->owner;

    (void)never_ran;
    if (call->has_slot)
        notify_cancel(call, reason_for_reset(call));
    grpc_call_leave_stream(call);
}

/* A health watcher that does not read learns as much from the connection's end as from its own. */
bool grpc_server_owes_nothing(const struct grpc_lane *lane)
{
    const struct server_conn *conn = conn_of(lane);

    list_for_each (link, &lane->calls) {
        const struct grpc_call *call = container_of(link, struct grpc_call, link);

        if (!conn || !call->is_answered ||
            strcmp(conn->bindings[frame_read_header(call->opening).code].entry->method->name,
                   "grpc.health.v1.Health/Watch") != 0)
            return false;
    }
    return true;
}

/* ---- Stalls ---- */

static bool is_half_received(const struct grpc_call *call)
{
    bool awaits_request = call->held_opening > 0 && !grpc_call_receives_stream(call);

    return (call->charged > 0 || call->collecting > 0 || awaits_request) &&
           !call->has_input_ended && !list_linked(&call->wait) && !call->held;
}

static bool has_unread_reply(const struct grpc_call *call)
{
    return call->is_answered &&
           (call->fields_size > 0 ||
            (call->is_sending && !(call->flags & SHUNT_METHOD_SERVER_STREAMS)));
}

static bool keeps_memory(const struct grpc_lane *lane, const struct connection *connection)
{
    return lane->charged_in > 0 || lane->collected.used > 0 || lane->held.used > 0 ||
           connection->outbox.reply_bytes > 0;
}

static enum stall check_for_stall(struct connection *connection)
{
    struct grpc_lane *lane = container_of(connection->outbox.lane, struct grpc_lane, lane);
    const struct stall_watch *watch = &connection->stall;
    shunt_grpc_counts before = lane->counts, now = lane->counts = lane->grpc->count(lane->session);
    bool sends_little =
        stall_is_trickle(watch, now.received - before.received) && !connection->backlog.bytes;

    list_for_each (link, &lane->calls) {
        const struct grpc_call *call = container_of(link, struct grpc_call, link);

        if (has_unread_reply(call) && call->answered_in != watch->period &&
            stall_is_trickle(watch, now.sent - before.sent))
            return STALL_IN_READING;
        if (is_half_received(call) && call->receiving_in != watch->period && sends_little)
            return STALL_IN_SENDING;
    }
    return keeps_memory(lane, connection) ? STALL_POSSIBLE : STALL_NONE;
}

void grpc_server_watch(struct grpc_lane *lane)
{
    struct connection *connection = grpc_lane_connection(lane);

    if (!connection || !keeps_memory(lane, connection))
        return;
    connection->check_lane_for_stall = check_for_stall;
    connection_watch_for_stall(connection);
}

static const shunt_grpc_events events = {
    .size = sizeof events,
    .ready = grpc_lane_on_ready,
    .opened = on_opened,
    .room = grpc_on_room,
    .message = grpc_on_message,
    .ended = on_ended,
    .broken = on_broken,
    .closed = on_closed,
    .sent = grpc_on_sent,
    .may_hold = grpc_on_may_hold,
    .may_collect = grpc_on_may_collect,
};

const struct grpc_side grpc_server_side = {
    &events, SHUNT_METHOD_CLIENT_STREAMS, take_frame, begin_frame, end_frame, fail, serve};
