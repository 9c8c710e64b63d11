/* Pieces that travel as DATA frames, within a window. */
#include "bulk/pieces/piece.h"

enum {
    NARROW_PIECES = 256,
};

/* Calls queue behind what is in the window, so it narrows while there have lately been any. */
static uint64_t window_size(const struct bulk_conn *bulk_conn)
{
    uint64_t size = (uint64_t)bulk_conn->bulk_worker->settings->of[SETTING_BULK_WINDOW];

    return bulk_conn->narrow_pieces > 0 ? size / 4 : size;
}

void pieces_look_for_calls(struct bulk_conn *bulk_conn)
{
    struct outbox *outbox = &bulk_conn->connection->outbox;

    if (outbox->has_sent_message)
        bulk_conn->narrow_pieces = NARROW_PIECES;
    else if (bulk_conn->narrow_pieces > 0)
        bulk_conn->narrow_pieces--;
    outbox->has_sent_message = false;
}

static struct piece *next_to_send(const struct bulk_conn *bulk_conn)
{
    struct piece *piece = container_of(bulk_conn->queued.next, struct piece, queue);

    return !list_empty(&bulk_conn->queued) &&
                   (piece->has_begun || bulk_conn->unacknowledged == 0 ||
                    bulk_conn->unacknowledged + piece->size <= window_size(bulk_conn))
               ? piece
               : NULL;
}

void pieces_wake_sendq(struct bulk_conn *bulk_conn)
{
    if (!bulk_conn->connection)
        return;
    if (next_to_send(bulk_conn))
        outbox_push_producer(&bulk_conn->connection->outbox, &bulk_conn->sendq);
    else if (bulk_conn->sendq.bufs.first)
        bulk_conn->sendq.can_produce = false;
    else
        outbox_drop(&bulk_conn->connection->outbox, &bulk_conn->sendq);
}

static size_t copy_into_lane(shunt_lane *lane, const struct piece *piece)
{
    const shunt_span *span = &piece->window.span;
    size_t least = min_size(FRAME_HEADER_SIZE + span->size, lane_part_size(lane)), room, size = 0;
    uint8_t *out = lane->ops->reserve(lane, least, &room);

    if (!out)
        return 0;
    frame_write_header(out, (struct frame_header){FRAME_DATA, .slot = piece->id});
    room = min_size(room, PART_MAX) - FRAME_HEADER_SIZE;
    for (size_t i = 0, step; i < span->count && size < room; i++, size += step) {
        step = min_size(span->segments[i].size, room - size);
        memcpy(out + FRAME_HEADER_SIZE + size, span->segments[i].data, step);
    }
    lane->ops->commit(lane, FRAME_HEADER_SIZE + size);
    return size;
}

size_t tx_proto_produce(struct send_queue *sendq, shunt_lane *lane)
{
    struct bulk_conn *bulk_conn = container_of(sendq, struct bulk_conn, sendq);
    struct piece *piece = next_to_send(bulk_conn);
    const shunt_span *span = &piece->window.span;
    size_t size = lane->ops->send_payload
                      ? lane->ops->send_payload(lane, piece->id, span->segments, span->count)
                      : copy_into_lane(lane, piece);

    if (size > 0 && !piece->has_begun) {
        piece->has_begun = true;
        bulk_conn->unacknowledged += piece->size;
    }
    window_advance(&piece->window, size);
    if (span->size == 0)
        list_remove(&piece->queue);
    piece->tx->was_used = true;
    sendq->can_produce = next_to_send(bulk_conn) != NULL;
    return size;
}

uint64_t pieces_most_framed(const struct bulk_conn *bulk_conn)
{
    return min_size(FRAMED_PIECE_MAX, window_size(bulk_conn) / 2);
}

void piece_grant_frames(struct piece *piece)
{
    uint8_t body[sizeof(uint64_t)];
    uint64_t most = pieces_most_framed(piece->bulk_conn);

    window_shorten(&piece->window, min_size(piece->window.span.size, most));
    piece_send_grant(piece, WAY_FRAMES, piece->window.span.size, body, 0);
    list_append(&piece->bulk_conn->queued, &piece->queue);
    pieces_wake_sendq(piece->bulk_conn);
}
