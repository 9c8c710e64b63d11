/* The frames that a call has for its peer. They go in order, and one message at a time. */
#include "bulk/bulk_tx.h"
#include "grpc/parts.h"

enum {
    COPIED_BULK_MAX = 32 << 20
};

/*
 * Host bulk is encoded straight into its message, which is the cheapest way. But that copies it
 * however many calls wait, so past a limit it is left with its owner until its turn comes.
 */
void grpc_lane_count_unsent(struct grpc_lane *lane, size_t before, size_t size)
{
    struct connection *connection = grpc_lane_connection(lane);

    if (!connection)
        return;

    struct outbox *outbox = &connection->outbox;
    lane->charged_out += size - before;
    budget_set(outbox->budget, outbox->budget->used + size - before);
    if (outbox->detacher.inline_max > INLINE_ALWAYS)
        outbox->detacher.inline_max =
            lane->charged_out > COPIED_BULK_MAX ? DEFAULT_INLINE_MAX : lane->lane.max_frame;
}

void grpc_call_stop_retrying(struct grpc_call *call)
{
    call->may_retry = false;
    frame_queue_clear(&call->kept);
    if (call->kept_size > 0)
        grpc_lane_count_unsent(call->lane, call->kept_size, 0);
    call->kept_size = 0;
}

void grpc_call_count_fields(struct grpc_call *call, size_t size)
{
    struct connection *connection = grpc_lane_connection(call->lane);

    grpc_lane_count_unsent(call->lane, call->fields_size, size);
    if (connection)
        connection->outbox.reply_bytes += size - call->fields_size;
    call->fields_size = size;
}

static void count_frame(struct grpc_lane *lane, const struct frame_buf *buf, bool is_queued)
{
    struct connection *connection = grpc_lane_connection(lane);

    grpc_lane_count_unsent(lane, is_queued ? 0 : buf->size, is_queued ? buf->size : 0);
    if (connection && frame_buf_header(buf).type == FRAME_REPLY)
        connection->outbox.reply_bytes += is_queued ? buf->size : -buf->size;
}

static void drop_frame(struct grpc_lane *lane, struct frame_buf *buf)
{
    struct frame_header header = frame_buf_header(buf);

    if (header.flags & FRAME_HAS_BULK)
        grpc_lane_notify(lane, (struct frame_header){FRAME_RETURN, .slot = header.arg}, NULL, 0);
    frame_buf_free(buf);
}

void grpc_call_queue(struct grpc_lane *lane, struct grpc_call *call, struct frame_buf *buf)
{
    if (!call || call->has_failed) {
        drop_frame(lane, buf);
        return;
    }
    count_frame(lane, buf, true);
    frame_queue_push(&call->outgoing, buf);
    grpc_call_send_next(call);
}

struct frame_buf *grpc_call_dequeue(struct grpc_call *call)
{
    struct frame_buf *buf = frame_queue_pop(&call->outgoing);

    call->is_sending = false;
    grpc_gather_end(call);
    if (buf)
        count_frame(call->lane, buf, false);
    return buf;
}

void grpc_call_drop_unsent(struct grpc_call *call)
{
    struct frame_buf *sending = call->is_sending ? frame_queue_pop(&call->outgoing) : NULL;

    if (!sending)
        grpc_gather_end(call);
    for (struct frame_buf *buf; (buf = frame_queue_pop(&call->outgoing));) {
        count_frame(call->lane, buf, false);
        drop_frame(call->lane, buf);
    }
    if (sending)
        frame_queue_push(&call->outgoing, sending);
}

/* What its sender has taken off the stream's window. */
static size_t cost_of(struct frame_buf *buf)
{
    bool has_bulk = frame_buf_header(buf).flags & FRAME_HAS_BULK;
    const uint8_t *table = has_bulk ? grpc_open_frame(buf).message : NULL;
    uint64_t bulk = 0;

    for (size_t i = 0; table && i < shunt_load32(table); i++)
        bulk += shunt_load64(table + BULK_TABLE_HEAD + i * BULK_TABLE_ENTRY + sizeof(uint32_t));
    return stream_frame_cost(buf->size) + min_size(bulk, STREAM_BULK_COST_MAX);
}

/* A message that has earned credit could not be sent again within the stream's window. */
static void give_credit(struct grpc_call *call, size_t cost)
{
    struct grpc_lane *lane = call->lane;

    call->credit += cost;
    if (call->credit < lane->window / 2 || !call->has_slot)
        return;
    grpc_lane_notify(
        lane,
        (struct frame_header){FRAME_CREDIT, .slot = call->slot, .arg = (uint32_t)call->credit},
        NULL, 0);
    call->credit = 0;
    grpc_call_stop_retrying(call);
}

static void end_frame(struct grpc_call *call)
{
    bool is_message = frame_buf_header(call->outgoing.first).type == FRAME_MESSAGE;
    struct frame_buf *buf = grpc_call_dequeue(call);

    if (is_message)
        give_credit(call, cost_of(buf));
    call->lane->side->end_frame(call, buf);
    if (!call->may_retry) {
        frame_buf_free(buf);
        return;
    }
    frame_queue_push(&call->kept, buf);
    call->kept_size += buf->size;
    grpc_lane_count_unsent(call->lane, 0, buf->size);
}

void grpc_call_send_next(struct grpc_call *call)
{
    const struct grpc_lane *lane = call->lane;

    while (call->stream && call->outgoing.first && !call->is_sending) {
        struct frame_header header = frame_buf_header(call->outgoing.first);
        struct opened_envelope opened = grpc_open_frame(call->outgoing.first);
        shunt_bytes message = {opened.message, opened.message_size};

        if (unlikely(header.flags & FRAME_HAS_BULK) && !grpc_gather(call, &message))
            return;
        call->is_sending = lane->side->begin_frame(call, header, &opened);
        if (call->is_sending)
            lane->grpc->send(call->stream, message);
        else
            end_frame(call);
    }
}

void grpc_on_sent(shunt_grpc_stream *stream)
{
    end_frame(stream->owner);
    grpc_call_send_next(stream->owner);
}
