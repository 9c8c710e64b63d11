/* A piece's life, and the frames that tell the receiver of it. */
#include "bulk/pieces/piece.h"

#include "bulk/bulk_forward.h"

static unsigned *count_of(const struct piece *piece)
{
    if (piece->stage == PIECE_RETIRING)
        return &piece->tx->retiring_count;
    return piece->stage == PIECE_AHEAD ? &piece->bulk_conn->ahead_count
                                       : &piece->bulk_conn->piece_count;
}

struct piece *piece_new(struct bulk_tx *tx, enum piece_stage stage, uint32_t id, uint64_t offset,
                        uint64_t size)
{
    struct piece *piece = malloc(sizeof *piece);

    if (!piece)
        return NULL;
    memset(piece, 0, offsetof(struct piece, window));
    piece->bulk_conn = tx->bulk_conn;
    piece->tx = tx;
    piece->stage = stage;
    piece->id = id;
    piece->offset = offset;
    piece->size = size;
    for (size_t way = 0; way < WAY_COUNT; way++)
        piece->wishes[way].is_there = false;
    list_append(&tx->bulk_conn->pieces, &piece->link);
    ++*count_of(piece);
    return piece;
}

void piece_set_stage(struct piece *piece, enum piece_stage stage)
{
    --*count_of(piece);
    piece->stage = stage;
    ++*count_of(piece);
}

void piece_end(struct piece *piece)
{
    struct bulk_conn *bulk_conn = piece->bulk_conn;

    device_job_cancel(&piece->job);
    if (piece->forward)
        bulk_forward_abandon(piece->forward, &bulk_conn->orphans);
    if (piece->lane)
        piece->lane->ops->revoke(piece->lane->lane, &piece->grant);
    if (piece->has_begun)
        bulk_conn->unacknowledged -= piece->size;
    pool_give(&bulk_conn->bulk_worker->pool, piece->staging);
    list_remove(&piece->link);
    list_remove(&piece->queue);
    --*count_of(piece);
    free(piece);
    pieces_wake_sendq(bulk_conn);
}

static void on_retired(shunt_grant *grant)
{
    struct piece *piece = container_of(grant, struct piece, grant);
    struct bulk_tx *tx = piece->tx;

    piece_end(piece);
    if (tx->is_returned)
        tx_proto_take_back(tx);
}

void piece_retire(struct piece *piece)
{
    const struct bulk_lane *lane = piece->lane;

    piece->grant.retired = on_retired;
    if (lane && lane->ops->retire && lane->ops->retire(lane->lane, &piece->grant))
        piece_set_stage(piece, PIECE_RETIRING);
    else
        piece_end(piece);
}

void piece_send_verdict(struct bulk_conn *bulk_conn, uint32_t id, shunt_status status,
                        const char *text)
{
    bulk_conn_send(bulk_conn,
                   (struct frame_header){FRAME_VERDICT, .code = (uint16_t)status, .slot = id}, text,
                   min_size(strlen(text), BULK_TEXT_MAX));
}

void piece_send_withdrawn(struct bulk_conn *bulk_conn, uint32_t id)
{
    piece_send_verdict(
        bulk_conn, id, SHUNT_ABORTED,
        "it has taken its memory back: its call has ended, or the bulk lay unread for "
        "its SHUNT_STALL_TIMEOUT");
}

void piece_fail(struct piece *piece, shunt_status status)
{
    piece_send_verdict(piece->bulk_conn, piece->id, status, shunt_last_error());
    piece_end(piece);
}

void piece_send_grant(struct piece *piece, enum way way, uint64_t size, uint8_t *body,
                      size_t ticket_size)
{
    struct frame_header header = {FRAME_GRANT, .code = (uint16_t)way, .slot = piece->id,
                                  .arg = (piece->staging ? GRANT_IS_STAGED : 0) |
                                         (piece->stage == PIECE_AHEAD ? GRANT_IS_AHEAD : 0)};

    piece->is_answered = true;
    piece->size = size;
    shunt_store64(body, size);
    bulk_conn_send(piece->bulk_conn, header, body, sizeof size + ticket_size);
}

void tx_proto_end_pieces(struct bulk_tx *tx)
{
    list_for_each (link, &tx->bulk_conn->pieces) {
        struct piece *piece = piece_at(link);

        if (piece->tx != tx)
            continue;
        if (piece->stage != PIECE_RETIRING)
            piece_send_withdrawn(tx->bulk_conn, piece->id);
        if (piece->stage == PIECE_AHEAD)
            tx->bulk_conn->standing.wish.is_there = false;
        piece_end(piece);
    }
}

void tx_proto_retire_ahead(struct bulk_tx *tx)
{
    if (tx->bulk_conn->ahead_count == 0)
        return;
    list_for_each (link, &tx->bulk_conn->pieces) {
        struct piece *piece = piece_at(link);

        if (piece->tx == tx && piece->stage == PIECE_AHEAD) {
            tx->bulk_conn->standing.wish.is_there = false;
            piece_send_withdrawn(tx->bulk_conn, piece->id);
            piece_retire(piece);
        }
    }
}

void tx_proto_stop(struct bulk_conn *bulk_conn)
{
    list_for_each (link, &bulk_conn->pieces)
        piece_end(piece_at(link));
    while (list_pop(&bulk_conn->orphans))
        continue;
}
