#include "client/recall.h"

#include "client/call_headers.h"
#include "client/client_conn.h"
#include "rpc/stream_parts.h"

/* A queued message still points to a bulk_tx that the server has returned unseen. */
static bool has_all_its_txs(const struct stream *stream, const struct frame_buf *call_frame)
{
    size_t posted = 0, kept = 0;

    for (const struct frame_buf *buf = call_frame->next; buf; buf = buf->next)
        posted += buf->tx != NULL;
    for (const struct frame_buf *buf = stream->outgoing.first; buf; buf = buf->next)
        posted += buf->tx != NULL;
    list_for_each (link, &stream->txs)
        kept++;
    return kept == posted;
}

/* Undoes stream_attach(). The CALL frame has been taken from ahead of the messages. */
static void unattach_locked(struct stream *stream)
{
    struct connection *connection = stream->connection;
    struct frame_queue messages = {0};
    struct frame_buf *buf;

    while ((buf = outbox_recall(&connection->outbox, stream->sendq)))
        frame_queue_push(&messages, buf);
    while ((buf = stream_dequeue_locked(stream)))
        frame_queue_push(&messages, buf);
    while ((buf = frame_queue_pop(&messages)))
        stream_enqueue_locked(stream, buf);
    list_for_each (link, &stream->txs)
        bulk_tx_withdraw(container_of(link, struct bulk_tx, link));
    if (stream->sendq->last.type == FRAME_CLOSE_SEND)
        stream->output = OUTPUT_CLOSE_QUEUED;
    stream->window -= connection->params.stream_window - STREAM_MIN_WINDOW;
    stream->uncredited = 0;
    stream->connection = NULL;
    stream->sendq = NULL;
}

/* The CALL frame, or NULL if the stream must stay, as it does if the server has spoken of it. */
static struct frame_buf *recall_stream(shunt_call *call, struct outbox *outbox)
{
    struct stream *stream = call->stream;
    struct frame_buf *request = NULL;

    stream_lock(stream);
    if (stream->connection && !call_knows_headers(call) &&
        has_all_its_txs(stream, stream->sendq->bufs.first)) {
        request = outbox_recall(outbox, stream->sendq);
        unattach_locked(stream);
    }
    stream_unlock(stream);
    return request;
}

static void recall(struct slot *slot)
{
    struct client_conn *conn = slot->conn;
    struct outbox *outbox = &conn->base.outbox;
    shunt_call *call = slot->call;
    bool has_begun = slot->sendq.offset > 0;

    if (call->stream)
        call->request = recall_stream(call, outbox);
    else if (!call->request)
        call->request = outbox_recall(outbox, &slot->sendq);
    if (!call->request)
        return;
    if (call->tx)
        bulk_tx_withdraw(call->tx);
    client_conn_vacate(slot, has_begun, SHUNT_CANCELLED);
    call_queue_add(conn->queue, call);
}

void recall_unsent(struct client_conn *conn)
{
    for (uint32_t index = 0; index < conn->slot_count; index++) {
        struct slot *slot = conn->slots[index];

        if (slot->call && slot_holds_call_frame(slot) && slot->call->attempts < CALL_ATTEMPTS_MAX)
            recall(slot);
    }
}

/* As if they had never left the outbox. */
static void put_back(struct outbox *outbox, struct send_queue *sendq, struct frame_queue *frames)
{
    struct frame_buf *buf;

    frames->first->message_at = envelope_message_offset(frames->first);
    while ((buf = outbox_recall(outbox, sendq)))
        frame_queue_push(frames, buf);
    while ((buf = frame_queue_pop(frames))) {
        if (frame_buf_header(buf).type != FRAME_CLOSE_SEND) {
            outbox_push(outbox, sendq, buf);
            continue;
        }
        outbox_push_last(outbox, sendq, frame_buf_header(buf));
        frame_buf_free(buf);
    }
}

bool recall_refused(struct client_conn *conn, uint32_t index, struct frame_queue *frames,
                    bool has_left)
{
    struct slot *slot = conn->slots[index];
    shunt_call *call = slot->call;

    if (!call)
        return false;
    if (!(call->cleanup & CLEANUP_REQUEST)) /* it was written in place, and so is not counted */
        call->attempts = 1;
    call->attempts -= !has_left;
    if (call->attempts >= CALL_ATTEMPTS_MAX)
        return false;

    call->cleanup |= CLEANUP_REQUEST;
    put_back(&conn->base.outbox, &slot->sendq, frames);
    recall(slot);
    if (slot->call)
        outbox_drop(&conn->base.outbox, &slot->sendq);
    return !slot->call;
}
