/* The bulk of a stream's messages: the loans of those sent, and the receipts of those received. */
#include "rpc/stream_parts.h"

/* Beyond the next message. It bounds what a stream that nobody reads takes from the others. */
enum {
    LANDED_AHEAD_MAX = 8 << 20
};

static struct loan *loan_at(struct list *link)
{
    return container_of(link, struct loan, link);
}

/* ---- Sending ---- */

static void free_loan_locked(struct stream *stream, struct loan *loan)
{
    list_remove(&loan->link);
    loan_free(loan);
    pthread_cond_broadcast(&stream->changed);
    stream_poke(stream);
}

static void on_returned(struct loan *loan)
{
    struct stream *stream = loan->owner;

    stream_lock(stream);
    free_loan_locked(stream, loan);
    bool was_last = stream->finished && list_empty(&stream->loans);
    stream_unlock(stream);
    if (was_last)
        stream->events->all_returned(stream);
}

void stream_keep_loan_locked(struct stream *stream, struct loan *loan)
{
    loan->returned = on_returned;
    loan->owner = stream;
    loan->number = stream->sent;
    list_append(&stream->loans, &loan->link);
}

void stream_post_loan_locked(struct stream *stream, struct packet *packet)
{
    if (!loan_post(packet->loan, stream->connection, packet))
        free_loan_locked(stream, packet->loan);
}

void stream_recall_loans_locked(struct stream *stream)
{
    for (struct list *link; (link = list_pop(&stream->loans));)
        loan_free(loan_at(link));
    pthread_cond_broadcast(&stream->changed);
}

void stream_recall_loans(struct stream *stream)
{
    stream_lock(stream);
    stream_recall_loans_locked(stream);
    stream_unlock(stream);
}

uint64_t stream_released_locked(const struct stream *stream)
{
    return list_empty(&stream->loans) ? stream->sent : loan_at(stream->loans.next)->number;
}

/* ---- Receiving ---- */

static void on_landed(struct receipt *receipt)
{
    struct stream *stream = receipt->owner;

    stream_lock(stream);
    pthread_cond_broadcast(&stream->changed);
    stream_unlock(stream);
    stream_poke(stream);
}

shunt_status stream_open_receipt(struct stream *stream, struct packet *packet,
                                 const struct opened_envelope *opened)
{
    struct frame_header header = packet_header(packet);

    if (!receipt_is_needed(stream->connection, header.flags, opened, stream->incoming,
                           stream->wants_sizes))
        return SHUNT_OK;

    shunt_status status = receipt_open(stream->connection, header, opened, stream->incoming,
                                       stream->wants_sizes, &packet->receipt);
    if (status != SHUNT_OK)
        return status;

    struct receipt *receipt = packet->receipt;
    receipt->is_of_stream = true;
    receipt->is_thread_bound = stream->is_thread_bound;
    receipt->settled = on_landed;
    receipt->owner = stream;
    list_append(&stream->receipts, &receipt->sibling);
    if (!receipt_is_settled(receipt))
        list_append(&stream->unlanded, &receipt->queue);
    return SHUNT_OK;
}

/* Only such a message may wait for the quota: any other could keep it from the other calls. */
static bool is_awaited_locked(const struct stream *stream, const struct receipt *receipt)
{
    return stream->inbox.first && stream->inbox.first->receipt == receipt &&
           (stream->pushes ? !stream->paused : stream->has_waiter);
}

void stream_land_ahead_locked(struct stream *stream, bool is_reader_busy)
{
    while (!list_empty(&stream->unlanded)) {
        struct receipt *receipt = container_of(stream->unlanded.next, struct receipt, queue);

        if (stream->landed_ahead > 0 &&
            stream->landed_ahead + receipt->landing_size > LANDED_AHEAD_MAX)
            return;
        if (!is_reader_busy && is_awaited_locked(stream, receipt))
            receipt_land(receipt);
        else if (!receipt_land_early(receipt))
            return;
        list_remove(&receipt->queue);
        stream->landed_ahead += receipt->landing_size;
    }
}

void stream_release_receipts(struct stream *stream)
{
    list_for_each (link, &stream->receipts) {
        struct receipt *receipt = container_of(link, struct receipt, sibling);

        if (receipt_is_settled(receipt))
            receipt_release(receipt);
    }
}

void stream_end_reads(struct stream *stream, shunt_status status)
{
    for (struct list *link; (link = list_pop(&stream->receipts));) {
        struct receipt *receipt = container_of(link, struct receipt, sibling);

        list_remove(&receipt->queue);
        receipt->settled = NULL;
        receipt_end_reads(receipt, status);
    }
}

void stream_drop_packet(struct packet *packet)
{
    if (packet)
        receipt_close(packet->receipt);
    packet_free(packet);
}
