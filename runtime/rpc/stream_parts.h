/* What the files of a stream share. Functions that end in `_locked` need its lock. */
#ifndef RPC_STREAM_PARTS_H
#define RPC_STREAM_PARTS_H

#include "bulk/bulk_rx.h"
#include "bulk/bulk_tx.h"
#include "rpc/stream.h"

static inline void stream_lock(struct stream *stream)
{
    pthread_mutex_lock(&stream->lock);
}

static inline void stream_unlock(struct stream *stream)
{
    atomic_store_explicit(&stream->can_send_in_place,
                          stream->connection && !stream->outgoing.first &&
                              stream->output == OUTPUT_OPEN && stream->output_status == SHUNT_OK &&
                              stream->send_failure == SHUNT_OK && stream->copied == 0,
                          memory_order_relaxed);
    pthread_mutex_unlock(&stream->lock);
}

/* On the worker: tells the threads that wait for the stream that it has changed. */
static inline void stream_signal_locked(struct stream *stream)
{
    pthread_cond_broadcast(&stream->changed);
    waiter_notify(stream->scheduler, stream->sender_waiter);
    waiter_notify(stream->scheduler, stream->reader_waiter);
}

static inline uint64_t stream_sent_locked(const struct stream *stream)
{
    return stream->sent + stream->sent_in_place;
}

/* Of a sent frame_buf, only until its bulk_tx has been posted. */
static inline size_t stream_buf_cost(const struct frame_buf *buf)
{
    uint64_t bulk = buf->tx ? buf->tx->layout.size : buf->rx ? buf->rx->size : 0;

    return stream_frame_cost(buf->size) + min_size(bulk, STREAM_BULK_COST_MAX);
}

bool stream_may_copy_more_locked(const struct stream *stream);
bool stream_may_run_ahead_locked(const struct stream *stream);

static inline bool stream_has_room_locked(const struct stream *stream)
{
    return (stream_window(stream) > 0 || stream_may_run_ahead_locked(stream)) &&
           (likely(stream->copied == 0) || stream_may_copy_more_locked(stream));
}

void stream_notify_locked(struct stream *stream);

/* Raises `all_returned` if the stream is finished and its last message is out of its hands. */
void stream_unlock_and_check_sent(struct stream *stream);

/* ---- stream_queue.c ---- */

/* A queued frame_buf's bulk_tx must stay until the frame_buf has been taken out. */
void stream_enqueue_locked(struct stream *stream, struct frame_buf *buf);
struct frame_buf *stream_dequeue_locked(struct stream *stream);
void stream_clear_queue_locked(struct stream *stream);

/* For each message with detached bulk. */
void stream_renew_run_ahead_locked(struct stream *stream, const struct bulk_tx *tx);

/* Hands the outgoing frame_bufs to the outbox, as far as the peer's window goes. */
void stream_flush_locked(struct stream *stream);

/* ---- stream_send.c ---- */

shunt_status stream_check_sends_locked(const struct stream *stream);

/* ---- stream_receive.c ---- */

void stream_settle_locked(struct stream *stream);
bool stream_can_take_locked(const struct stream *stream);

/* OK while messages are queued or may come. */
shunt_status stream_end_of_input_locked(const struct stream *stream);

/* NULL unless the next message is here, with its bulk. */
struct frame_buf *stream_pop_locked(struct stream *stream);

void stream_let_go_locked(struct stream *stream);

/* Stops counting the current message. */
void stream_uncount_locked(struct stream *stream);

/* Makes the frame_buf the current one, and raises its event. */
void stream_deliver(struct stream *stream, struct frame_buf *buf);

/* ---- stream_bulk.c ---- */

/* Gives a received frame_buf its bulk_rx, if it needs one. */
shunt_status stream_open_rx(struct stream *stream, struct frame_buf *buf,
                            const struct opened_envelope *opened);

/* Frees a received frame_buf. NULL is ignored. */
void stream_drop_buf(struct frame_buf *buf);

void stream_prefetch_locked(struct stream *stream, bool is_reader_busy);
void stream_keep_tx_locked(struct stream *stream, struct bulk_tx *tx);
void stream_post_tx_locked(struct stream *stream, struct frame_buf *buf);
void stream_recall_txs_locked(struct stream *stream);

/* Drops the outgoing frame_bufs, and lets go of their bulk. */
void stream_drop_unsent_locked(struct stream *stream);

uint64_t stream_released_locked(const struct stream *stream);

#endif
