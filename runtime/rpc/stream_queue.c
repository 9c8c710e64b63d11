/* The messages that a stream has accepted and not yet handed to its connection's outbox. */
#include "rpc/stream_parts.h"

enum {
    RUN_AHEAD_MESSAGES = 256,
    RUN_AHEAD_BYTES = 32 << 20,
};

static size_t memory_of(const struct frame_buf *buf)
{
    return buf->size + (buf->tx ? sizeof *buf->tx + buf->tx->small_size +
                                      buf->tx->layout.extent_capacity * sizeof(struct extent)
                                : 0);
}

void stream_enqueue_locked(struct stream *stream, struct frame_buf *buf)
{
    frame_queue_push(&stream->outgoing, buf);
    stream->outgoing_count++;
    stream->outgoing_size += memory_of(buf);
    if (stream->outgoing_budget)
        atomic_budget_force(stream->outgoing_budget, memory_of(buf));
}

struct frame_buf *stream_dequeue_locked(struct stream *stream)
{
    struct frame_buf *buf = frame_queue_pop(&stream->outgoing);

    if (!buf)
        return NULL;
    stream->outgoing_count--;
    stream->outgoing_size -= memory_of(buf);
    if (stream->outgoing_budget)
        atomic_budget_give(stream->outgoing_budget, memory_of(buf));
    return buf;
}

void stream_clear_queue_locked(struct stream *stream)
{
    while (stream->outgoing.first)
        frame_buf_free(stream_dequeue_locked(stream));
}

void stream_allow_run_ahead(struct stream *stream, struct atomic_budget *budget)
{
    stream->runs_ahead_until = RUN_AHEAD_MESSAGES;
    stream->outgoing_budget = budget;
}

/* Received values that only this queue keeps would keep their sender's budget from other calls. */
void stream_renew_run_ahead_locked(struct stream *stream, const struct bulk_tx *tx)
{
    stream->runs_ahead_until = stream_sent_locked(stream) + 1 + RUN_AHEAD_MESSAGES;
    for (size_t i = 0; i < tx->kept_count; i++)
        if (!tx->kept[i]->is_retained)
            stream->runs_ahead_until = 0;
}

bool stream_may_run_ahead_locked(const struct stream *stream)
{
    return stream_sent_locked(stream) < stream->runs_ahead_until &&
           stream->outgoing_count < RUN_AHEAD_MESSAGES && stream->outgoing_size < RUN_AHEAD_BYTES &&
           !(stream->outgoing_budget && atomic_budget_is_spent(stream->outgoing_budget));
}

void stream_flush_locked(struct stream *stream)
{
    struct connection *connection = stream->connection;

    if (!connection)
        return;
    while (stream->outgoing.first && stream->uncredited < connection->params.stream_window) {
        struct frame_buf *buf = stream_dequeue_locked(stream);

        stream->uncredited += stream_buf_cost(buf);
        counter_add(&stream->stats->sent, bulk_tx_frame_bytes(buf));
        if (buf->tx)
            stream_post_tx_locked(stream, buf);
        outbox_push(&connection->outbox, stream->sendq, buf);
    }
    if (stream->output != OUTPUT_CLOSE_QUEUED || stream->outgoing.first)
        return;
    outbox_push_last(&connection->outbox, stream->sendq,
                     (struct frame_header){.type = FRAME_CLOSE_SEND});
    stream->output = OUTPUT_CLOSED;
}
