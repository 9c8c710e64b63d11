#include "client/client_conn.h"

#include <stdio.h>

#include "base/error.h"
#include "bulk/bulk_rx.h"
#include "bulk/bulk_tx.h"
#include "client/recall.h"

static struct outbox *outbox_of(struct client_conn *conn)
{
    return &conn->base.outbox;
}

/* ---- Slots ---- */

static bool add_slot(struct client_conn *conn)
{
    if (conn->slot_count == conn->slot_capacity) {
        uint32_t capacity = 2 * conn->slot_capacity + 4;
        struct slot **slots = realloc(conn->slots, capacity * sizeof *slots);

        if (!slots)
            return false;
        conn->slots = slots;
        conn->slot_capacity = capacity;
    }

    struct slot *slot = calloc(1, sizeof *slot);
    if (!slot)
        return false;
    slot->conn = conn;
    slot->sendq.slot = conn->slot_count;
    conn->slots[conn->slot_count++] = slot;
    conn->free_slots = slot;
    return true;
}

static inline void free_slot(struct client_conn *conn, struct slot *slot)
{
    connection_end_slot(&conn->base, &slot->sendq);
    slot->busy = false;
    slot->next_free = conn->free_slots;
    conn->free_slots = slot;
    call_queue_wake(conn->queue);
}

static inline shunt_call *leave_slot(struct client_conn *conn, struct slot *slot)
{
    shunt_call *call = slot->call;

    slot->call = NULL;
    call->slot = NULL;
    if (--conn->call_count == 0 && unlikely(conn->is_leaving || conn->is_pipelining))
        scheduler_defer(conn->queue->scheduler, &conn->on_idle);
    return call;
}

static inline struct slot *busy_slot(const struct client_conn *conn, uint32_t index)
{
    struct slot *slot = index < conn->slot_count ? conn->slots[index] : NULL;

    return slot && slot->busy ? slot : NULL;
}

/* ---- Sending ---- */

static void tell_pipelining(struct client_conn *conn, bool is_pipelining)
{
    struct frame_header header = {FRAME_PIPELINING, .code = is_pipelining};
    struct outbox *outbox = outbox_of(conn);

    conn->is_pipelining = is_pipelining;
    conn->has_flushed_pipelining = false;
    if (!outbox_congested(outbox) && lane_write(outbox->lane, header, NULL, 0))
        outbox_defer_flush(outbox);
    else
        outbox_push_last(outbox, &outbox->control, header);
}

void client_conn_begin_pipelining(struct client_conn *conn)
{
    tell_pipelining(conn, true);
}

/* True if the server is yet to hear of it. */
static bool end_pipelining(struct client_conn *conn)
{
    if (conn->call_count > 0 || !conn->is_pipelining)
        return false;
    tell_pipelining(conn, false);
    return true;
}

static shunt_status bind_method(struct client_conn *conn, const shunt_method *method)
{
    struct frame_header header = {FRAME_BIND, .code = (uint16_t)conn->methods.count,
                                  .arg = method->flags & SHUNT_METHOD_STREAMS};
    size_t size = strlen(method->name);

    if (size > METHOD_NAME_MAX)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a method's name is longer than %d bytes",
                           METHOD_NAME_MAX);

    struct frame_buf *buf = frame_buf_of(header, method->name, size);
    if (!buf || !method_numbers_add(&conn->methods, method)) {
        frame_buf_free(buf);
        return error_no_memory();
    }
    outbox_push(outbox_of(conn), &outbox_of(conn)->control, buf);
    return SHUNT_OK;
}

/* An idempotent call keeps its own frame_buf, to send it again. NULL when out of memory. */
static struct frame_buf *frame_buf_to_send(shunt_call *call)
{
    struct frame_buf *buf = call->request;

    if (call_is_idempotent(call))
        return frame_buf_of(frame_buf_header(buf), buf->bytes + FRAME_HEADER_SIZE,
                            buf->size - FRAME_HEADER_SIZE);
    call->request = NULL;
    return buf;
}

/* A packed call with a deadline always has room for the time of sending. */
static void address_buf(struct client_conn *conn, struct frame_buf *buf, uint16_t method)
{
    struct frame_header header = frame_buf_header(buf);

    header.code = method;
    if (header.flags & FRAME_HAS_SENT_AT) {
        shunt_time now = scheduler_now(conn->queue->scheduler);

        memcpy(buf->bytes + FRAME_HEADER_SIZE + sizeof(shunt_time), &now, sizeof now);
        header.flags |= conn->clock_misjudged ? FRAME_CLOCK_RESET : 0;
        conn->clock_misjudged = false;
    }
    memcpy(buf->bytes, &header, FRAME_HEADER_SIZE);
}

shunt_status client_conn_send_packed(struct client_conn *conn, shunt_call *call)
{
    size_t size = call->request->size - call->request->message_at;
    size_t max_message = conn->base.params.max_message;

    if (size > max_message)
        return error_too_large(call->method->request, size, max_message);
    if (method_numbers_find(&conn->methods, call->method)->method != call->method) {
        shunt_status status = bind_method(conn, call->method);

        if (status != SHUNT_OK)
            return status;
    }

    struct frame_buf *buf = conn->free_slots || add_slot(conn) ? frame_buf_to_send(call) : NULL;
    if (!buf)
        return error_no_memory();
    address_buf(conn, buf, method_numbers_find(&conn->methods, call->method)->number);
    counter_add(&call->stats->calls.sent,
                buf->size - FRAME_HEADER_SIZE + (call->tx ? call->tx->layout.size : 0));
    if (call->tx)
        bulk_tx_post(call->tx, &conn->base, buf);
    conn->free_slots->sendq.is_stream = call->stream != NULL;
    outbox_push(outbox_of(conn), &conn->free_slots->sendq, buf);
    client_conn_take_slot(conn, call);
    if (call->stream)
        stream_attach(call->stream, &conn->base, &call->slot->sendq);
    call->attempts++;
    return SHUNT_OK;
}

void client_conn_vacate(struct slot *slot, bool has_left, shunt_status why)
{
    struct client_conn *conn = slot->conn;

    leave_slot(conn, slot);
    if (has_left)
        outbox_give_up(outbox_of(conn), &slot->sendq,
                       (struct frame_header){FRAME_CANCEL, .code = (uint16_t)why});
    else
        free_slot(conn, slot);
}

void client_conn_cancel(shunt_call *call, shunt_status why)
{
    struct slot *slot = call->slot;
    bool has_left = !slot_holds_call_frame(slot) || slot->sendq.offset > 0;

    client_conn_vacate(slot, has_left, why);
    if (!call->scheduler->in_round && (end_pipelining(slot->conn) || has_left))
        outbox_flush(outbox_of(slot->conn)); /* its worker may not be progressed again for long */
}

/* ---- Ending ---- */

/* Moves every call to `calls`, with its request if that provably never left, and frees the rest. */
static void dismantle(struct client_conn *conn, struct list *calls)
{
    list_remove(&conn->link);
    liveness_stop(conn);
    connection_close(&conn->base, "the channel was closed");
    for (uint32_t index = 0; index < conn->slot_count; index++) {
        struct slot *slot = conn->slots[index];
        shunt_call *call = slot->call;

        if (call && !call->request && !call->stream && slot_holds_call_frame(slot))
            call->request = outbox_recall(outbox_of(conn), &slot->sendq);
        if (call && call->stream)
            stream_detach(call->stream);
        if (call) {
            call_note_peer(call, &conn->base);
            list_append(calls, &leave_slot(conn, slot)->link);
        }
        outbox_drop(outbox_of(conn), &slot->sendq);
        free(slot);
    }
    task_cancel(&conn->on_idle);
    method_numbers_release(&conn->methods);
    free(conn->slots);
    free(conn);
}

void client_conn_close(struct client_conn *conn)
{
    outbox_flush(outbox_of(conn));
    dismantle(conn, &conn->queue->lingering);
}

static void on_idle(struct task *task)
{
    struct client_conn *conn = container_of(task, struct client_conn, on_idle);
    const struct bulk_conn *bulk_conn = conn->base.bulk_conn;

    if (conn->is_leaving && conn->call_count == 0 && (!bulk_conn || list_empty(&bulk_conn->rxs)))
        client_conn_close(conn);
    else if (end_pipelining(conn))
        outbox_flush(outbox_of(conn));
}

static void begin_leaving(struct client_conn *conn)
{
    struct call_queue *queue = conn->queue;

    conn->is_leaving = true;
    liveness_stop(conn);
    list_remove(&conn->link);
    list_append(&queue->leaving, &conn->link);
    scheduler_defer(queue->scheduler, &conn->on_idle);
    call_queue_choose_connections(queue);
}

void client_conn_retire(struct client_conn *conn)
{
    conn->is_retired = true;
    begin_leaving(conn);
}

void client_conn_replace(struct client_conn *conn)
{
    client_conn_retire(conn);
    conn->queue->connection_lost(conn->queue, conn->base.params.peer,
                                 "it has called as many methods as one connection can");
}

static void on_bulk_received(struct connection *connection)
{
    struct client_conn *conn = container_of(connection, struct client_conn, base);

    if (conn->is_leaving)
        scheduler_defer(conn->queue->scheduler, &conn->on_idle);
}

static void tell(struct connection *connection, const char *text)
{
    struct call_queue *queue = container_of(connection, struct client_conn, base)->queue;

    queue->tell(queue, connection->params.peer, text);
}

static void on_lost(struct connection *connection, const char *why, bool fault)
{
    struct client_conn *conn = container_of(connection, struct client_conn, base);
    struct call_queue *queue = conn->queue;
    bool was_ready = !conn->is_leaving, is_dismissed = conn->is_dismissed;
    char peer[PEER_TEXT_MAX];
    struct list calls;

    if (!was_ready && !conn->is_retired && !fault)
        why = "the server was draining, and stopped before the call had ended";
    memcpy(peer, connection->params.peer, sizeof peer);
    list_init(&calls);
    dismantle(conn, &calls);
    call_queue_choose_connections(queue);
    for (struct list *link; (link = list_pop(&calls));) {
        shunt_call *call = container_of(link, shunt_call, link);

        if (call_prepare_retry(call)) {
            call_queue_add(queue, call);
            continue;
        }
        if (is_dismissed && !call_is_idempotent(call))
            call_set_error(call,
                           "the server at %s had drained before the call reached it, "
                           "so the call did not run; make it again",
                           peer);
        else
            call_set_error(call,
                           "the connection to %s was lost during the call, which may have run: %s",
                           peer, why);
        call_queue_set_aside(queue, call, SHUNT_UNAVAILABLE);
    }
    call_queue_hold(queue);
    if (was_ready)
        queue->connection_lost(queue, peer, why);
    call_queue_end_set_aside(queue);
    call_queue_release(queue);
}

/* ---- Receiving ---- */

static void on_goaway(struct client_conn *conn)
{
    struct call_queue *queue = conn->queue;
    char peer[PEER_TEXT_MAX];

    conn->is_retired = false;
    if (conn->is_leaving)
        return;
    begin_leaving(conn);
    recall_unsent(conn);
    memcpy(peer, conn->base.params.peer, sizeof peer);
    queue->connection_lost(queue, peer, "the server is shutting down");
}

static void on_final_goaway(struct client_conn *conn)
{
    conn->is_dismissed = true;
    connection_drop(&conn->base, "the server is shutting down", false);
}

/* True if the call was queued again. It never reached a handler. */
COLD static bool note_refusal(struct client_conn *conn, shunt_call *call, enum refusal refusal)
{
    if (refusal == REFUSAL_EXPIRED && !conn->base.params.same_clock &&
        call->deadline > scheduler_refresh(call->scheduler) + SCHEDULER_LAG)
        conn->clock_misjudged = true;
    if (refusal != REFUSAL_DRAINING || !call_prepare_retry(call))
        return false;
    call_queue_add(conn->queue, call);
    return true;
}

static ALWAYS_INLINE void on_reply(struct client_conn *conn, struct inbound *reply)
{
    struct slot *slot = busy_slot(conn, reply->header.slot);

    if (unlikely(!slot)) {
        connection_violated(&conn->base, "a reply answers no call");
        return;
    }
    free_slot(conn, slot);
    if (unlikely(!slot->call)) {
        bulk_rx_decline(&conn->base, reply->header);
        return;
    }

    shunt_call *call = leave_slot(conn, slot);
    if (unlikely(reply->header.code != SHUNT_OK) && note_refusal(conn, call, reply->header.arg))
        return;
    call_take_reply(call, reply, &conn->base);
}

/* The last error says why a frame for the call could not be taken. */
COLD static void reject_frame(struct client_conn *conn, shunt_call *call, shunt_status status)
{
    if (status == SHUNT_DATA_LOSS) {
        connection_violated(&conn->base, "%s", shunt_last_error());
    } else {
        call_set_error(call, "%s", shunt_last_error());
        call_abort(call, status);
    }
}

/* With a callback for the headers, the message waits in the inbox until that has run. */
static shunt_status receive_with_headers(shunt_call *call, struct inbound *message)
{
    if (!(message->header.flags & FRAME_HAS_HEADERS) && !call->on_headers) {
        call_tell_headers(call, SHUNT_OK);
        return stream_receive(call->stream, message, NULL);
    }

    shunt_status status = stream_receive(call->stream, message, &call->headers);
    if (status == SHUNT_OK)
        call_tell_headers(call, SHUNT_OK);
    return status;
}

static void on_message(struct client_conn *conn, shunt_call *call, struct inbound *message)
{
    if (!(call->method->flags & SHUNT_METHOD_SERVER_STREAMS)) {
        connection_violated(&conn->base, "%s has no stream of replies", call->method->name);
        return;
    }

    call->has_message = true;

    shunt_status status = call_knows_headers(call) ? stream_receive(call->stream, message, NULL)
                                                   : receive_with_headers(call, message);
    if (status != SHUNT_OK)
        reject_frame(conn, call, status);
}

static void on_headers(struct client_conn *conn, shunt_call *call, const struct inbound *frame)
{
    shunt_status status = call_receive_headers(call, frame);

    if (unlikely(status != SHUNT_OK))
        reject_frame(conn, call, status);
}

static void receive(struct connection *connection, struct inbound *inbound)
{
    struct client_conn *conn = container_of(connection, struct client_conn, base);
    struct slot *slot = busy_slot(conn, inbound->header.slot);
    unsigned type = inbound->header.type;

    if (type == FRAME_REPLY)
        on_reply(conn, inbound);
    else if (type == FRAME_GOAWAY && inbound->header.code == GOAWAY_FINAL)
        on_final_goaway(conn);
    else if (type == FRAME_GOAWAY)
        on_goaway(conn);
    else if (!slot || (type != FRAME_MESSAGE && type != FRAME_CREDIT && type != FRAME_CLOSE_SEND &&
                       type != FRAME_HEADERS))
        connection_violated(connection, "a frame of type %u is out of place", type);
    else if (!slot->call)
        return; /* it crossed a cancel */
    else if (type == FRAME_MESSAGE)
        on_message(conn, slot->call, inbound);
    else if (type == FRAME_HEADERS)
        on_headers(conn, slot->call, inbound);
    else if (type == FRAME_CLOSE_SEND && slot->call->stream)
        stream_end_output(slot->call->stream, SHUNT_OK);
    else if (!slot->call->stream || !stream_receive_credit(slot->call->stream, inbound->header.arg))
        connection_violated(connection, "it gave credit for bytes that were not sent");
}

static ALWAYS_INLINE bool try_deliver(const struct client_conn *conn, const struct inbound *message)
{
    const struct slot *slot = busy_slot(conn, message->header.slot);
    const shunt_call *call = slot ? slot->call : NULL;

    return call && call->stream && call->has_message && !message->header.flags &&
           stream_try_deliver(call->stream, message->body, message->size);
}

static void on_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct client_conn *conn = container_of(lane->owner, struct client_conn, base);
    struct inbound inbound;

    scheduler_count_callback(conn->base.outbox.scheduler);

    unsigned type = inbound_init(&inbound, data, size) ? inbound.header.type : FRAME_NONE;
    if (likely(type == FRAME_REPLY))
        on_reply(conn, &inbound);
    else if (type != FRAME_MESSAGE || !try_deliver(conn, &inbound))
        connection_on_frame(lane, data, size);
}

struct client_conn *client_conn_open(struct call_queue *queue, shunt_lane *lane,
                                     const struct conn_params *params)
{
    static const struct connection_side side = {.receive = receive,
                                                .lost = on_lost,
                                                .bulk_received = on_bulk_received,
                                                .tell = tell,
                                                .is_client = true};
    static const shunt_lane_events events = CONNECTION_EVENTS(on_frame);
    struct client_conn *conn = calloc(1, sizeof *conn);

    if (!conn || !method_numbers_init(&conn->methods)) {
        free(conn);
        return NULL;
    }
    conn->queue = queue;
    conn->on_idle.run = on_idle;
    connection_init(&conn->base, queue->scheduler, lane, params, &side, &events);
    connection_enable_bulk(&conn->base, queue->bulk_worker, queue->max_bulk);
    queue->inline_max = conn->base.outbox.detacher.inline_max;
    list_append(&queue->ready, &conn->link);
    if (queue->probes)
        liveness_start(conn);
    call_queue_choose_connections(queue);
    call_queue_wake(queue);
    return conn;
}
