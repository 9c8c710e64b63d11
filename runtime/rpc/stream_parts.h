/* What the files of a stream share. Functions that end in `_locked` need its lock. */
#ifndef RPC_STREAM_PARTS_H
#define RPC_STREAM_PARTS_H

#include "bulk/loan.h"
#include "bulk/receipt.h"
#include "rpc/stream.h"

static inline void stream_lock(struct stream *stream)
{
    pthread_mutex_lock(&stream->lock);
}

static inline void stream_unlock(struct stream *stream)
{
    pthread_mutex_unlock(&stream->lock);
}

static inline size_t stream_frame_cost(size_t frame_size)
{
    return frame_size + STREAM_FRAME_COST;
}

/* Of a sent packet, only until its loan has been posted. */
static inline size_t stream_packet_cost(const struct packet *packet)
{
    uint64_t bulk = packet->loan      ? packet->loan->layout.size
                    : packet->receipt ? packet->receipt->size
                                      : 0;

    return stream_frame_cost(packet->size) + min_size(bulk, STREAM_BULK_COST_MAX);
}

void stream_notify_locked(struct stream *stream);

/* ---- stream_send.c ---- */

/* Hands the outgoing packets to the outbox. */
void stream_flush_locked(struct stream *stream);

shunt_status stream_check_sends_locked(const struct stream *stream);

/* ---- stream_receive.c ---- */

void stream_settle_locked(struct stream *stream);
bool stream_can_take_locked(const struct stream *stream);

/* OK while messages are queued or may come. */
shunt_status stream_end_of_input_locked(const struct stream *stream);

/* NULL unless the next message is here, with its bulk. */
struct packet *stream_pop_locked(struct stream *stream);

void stream_let_go_locked(struct stream *stream);

/* Stops counting the current message. */
void stream_put_down_locked(struct stream *stream);

/* Makes the packet the current one, and raises its event. */
void stream_deliver(struct stream *stream, struct packet *packet);

/* ---- stream_bulk.c ---- */

/* Gives a received packet its receipt, if it needs one. */
shunt_status stream_open_receipt(struct stream *stream, struct packet *packet,
                                 const struct opened_envelope *opened);

/* Frees a received packet. NULL is ignored. */
void stream_drop_packet(struct packet *packet);

void stream_land_ahead_locked(struct stream *stream, bool is_reader_busy);
void stream_keep_loan_locked(struct stream *stream, struct loan *loan);
void stream_post_loan_locked(struct stream *stream, struct packet *packet);
void stream_recall_loans_locked(struct stream *stream);
uint64_t stream_released_locked(const struct stream *stream);

#endif
