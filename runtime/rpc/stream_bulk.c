/*
 * The bulk of a stream's messages: the bulk_txs of those sent, and the bulk_rxs of those received.
 */
#include "rpc/stream_parts.h"

/* Beyond the next message. It bounds what a stream that nobody reads takes from the others. */
enum {
    PREFETCH_AHEAD_MAX = 8 << 20
};

static struct bulk_tx *bulk_tx_at(struct list *link)
{
    return container_of(link, struct bulk_tx, link);
}

/* ---- Sending ---- */

/*
 * Copies cost the window little, so a stream waits for its own to come back once they take an
 * eighth of their budget, or that is tight.
 */
bool stream_may_copy_more_locked(const struct stream *stream)
{
    const struct atomic_budget *budget = stream->copy_limits.budget;

    return stream->copied <= budget->limit / 8 && !atomic_budget_is_tight(budget);
}

static void free_tx_locked(struct stream *stream, struct bulk_tx *tx)
{
    list_remove(&tx->link);
    stream->copied -= tx->copy.size;
    bulk_tx_free(tx);
    stream_signal_locked(stream);
    stream_wake(stream);
}

static void on_returned(struct bulk_tx *tx)
{
    struct stream *stream = tx->owner;

    stream_lock(stream);
    free_tx_locked(stream, tx);
    stream_unlock_and_check_sent(stream);
}

void stream_keep_tx_locked(struct stream *stream, struct bulk_tx *tx)
{
    tx->returned = on_returned;
    tx->owner = stream;
    tx->number = stream_sent_locked(stream);
    stream->copied += tx->copy.size;
    list_append(&stream->txs, &tx->link);
    stream_renew_run_ahead_locked(stream, tx);
}

void stream_post_tx_locked(struct stream *stream, struct frame_buf *buf)
{
    if (!bulk_tx_post(buf->tx, stream->connection, buf))
        free_tx_locked(stream, buf->tx);
}

void stream_drop_unsent_locked(struct stream *stream)
{
    for (struct frame_buf *buf; (buf = stream_dequeue_locked(stream));) {
        if (buf->tx)
            free_tx_locked(stream, buf->tx);
        frame_buf_free(buf);
    }
}

void stream_recall_txs_locked(struct stream *stream)
{
    stream_clear_queue_locked(stream);
    for (struct list *link; (link = list_pop(&stream->txs));)
        bulk_tx_free(bulk_tx_at(link));
    stream->copied = 0;
    stream_signal_locked(stream);
}

uint64_t stream_released_locked(const struct stream *stream)
{
    return list_empty(&stream->txs) ? stream_sent_locked(stream)
                                    : bulk_tx_at(stream->txs.next)->number;
}

/* ---- Receiving ---- */

static void on_prefetched(struct bulk_rx *rx)
{
    struct stream *stream = rx->owner;

    stream_lock(stream);
    stream_signal_locked(stream);
    stream_unlock(stream);
    stream_wake(stream);
}

shunt_status stream_open_rx(struct stream *stream, struct frame_buf *buf,
                            const struct opened_envelope *opened)
{
    struct frame_header header = frame_buf_header(buf);
    struct delivery delivery = {stream->delivery, stream->allocator};

    if (!bulk_rx_is_needed(stream->connection, header.flags, opened, stream->incoming,
                           delivery.flags))
        return SHUNT_OK;

    shunt_status status =
        bulk_rx_open(stream->connection, header, opened, stream->incoming, delivery, &buf->rx);
    if (status != SHUNT_OK)
        return status;

    struct bulk_rx *rx = buf->rx;
    rx->is_of_stream = true;
    rx->is_thread_bound = stream->is_thread_bound;
    rx->settled = on_prefetched;
    rx->owner = stream;
    list_append(&stream->rxs, &rx->sibling);
    if (!bulk_rx_is_settled(rx))
        list_append(&stream->unfetched, &rx->queue);
    return SHUNT_OK;
}

/* Only such a message may wait for the quota: any other could keep it from the other calls. */
static bool is_awaited_locked(const struct stream *stream, const struct bulk_rx *rx)
{
    return stream->inbox.first && stream->inbox.first->rx == rx &&
           (stream->pushes ? !stream->paused : stream->has_waiter);
}

void stream_prefetch_locked(struct stream *stream, bool is_reader_busy)
{
    while (!list_empty(&stream->unfetched) && !stream->fetches_nothing) {
        struct bulk_rx *rx = container_of(stream->unfetched.next, struct bulk_rx, queue);

        if (stream->prefetched_ahead > 0 &&
            stream->prefetched_ahead + rx->prefetch_size > PREFETCH_AHEAD_MAX)
            return;
        if (!is_reader_busy && is_awaited_locked(stream, rx))
            bulk_rx_prefetch(rx);
        else if (!bulk_rx_prefetch_early(rx))
            return;
        list_remove(&rx->queue);
        stream->prefetched_ahead += rx->prefetch_size;
    }
}

void stream_release_rxs(struct stream *stream)
{
    list_for_each (link, &stream->rxs) {
        struct bulk_rx *rx = container_of(link, struct bulk_rx, sibling);

        if (bulk_rx_is_settled(rx))
            bulk_rx_release(rx);
    }
}

void stream_end_reads(struct stream *stream, shunt_status status)
{
    for (struct list *link; (link = list_pop(&stream->rxs));) {
        struct bulk_rx *rx = container_of(link, struct bulk_rx, sibling);

        list_remove(&rx->queue);
        rx->settled = NULL;
        bulk_rx_end_reads(rx, status);
    }
}

void stream_drop_buf(struct frame_buf *buf)
{
    if (buf)
        bulk_rx_close(buf->rx);
    frame_buf_free(buf);
}
