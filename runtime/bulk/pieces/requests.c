/* What the receiver says of a bulk_tx, and what becomes of one that it leaves alone. */
#include "bulk/pieces/piece.h"
#include "process/log.h"

static struct bulk_tx *bulk_tx_at(struct list *link)
{
    return container_of(link, struct bulk_tx, bucket);
}

struct bulk_tx *tx_proto_find(const struct bulk_conn *bulk_conn, uint32_t id)
{
    list_for_each (link, &bulk_conn->txs[id % BULK_TX_BUCKETS])
        if (bulk_tx_at(link)->id == id)
            return bulk_tx_at(link);
    return NULL;
}

static struct piece *find_piece(const struct bulk_conn *bulk_conn, uint32_t id)
{
    list_for_each (link, &bulk_conn->pieces)
        if (piece_at(link)->id == id && piece_at(link)->stage != PIECE_RETIRING)
            return piece_at(link);
    return NULL;
}

/* Each is a uint16 way, a uint16 size and its bytes. Ways from newer versions are skipped. */
static bool read_wishes(struct piece *piece, const uint8_t *at, const uint8_t *end)
{
    while (end - at >= (ptrdiff_t)sizeof(uint32_t)) {
        uint16_t way = (uint16_t)shunt_load32(at), size = (uint16_t)(shunt_load32(at) >> 16);

        at += sizeof(uint32_t);
        if (size > end - at || size > SHUNT_WISH_MAX)
            return false;
        if (way < WAY_COUNT) {
            piece->wishes[way].is_there = true;
            piece->wishes[way].size = size;
            memcpy(piece->wishes[way].bytes, at, size);
        }
        at += size;
    }
    return at == end;
}

/* The piece that was granted ahead of this PULL, if that may serve it. */
static struct piece *find_crossed(struct bulk_conn *bulk_conn, uint32_t id,
                                  const struct bulk_tx *tx, uint64_t offset, uint64_t size)
{
    struct piece *piece = (id & PULL_ID_AHEAD) ? find_piece(bulk_conn, id) : NULL;

    if (!piece || piece->stage != PIECE_AHEAD)
        return NULL;
    if (piece->is_answered || (piece->tx == tx && offset == 0 && size >= piece->size))
        return piece;
    piece_end(piece);
    return NULL;
}

bool tx_proto_on_pull(struct bulk_conn *bulk_conn, const struct inbound *pull)
{
    struct bulk_tx *tx = tx_proto_find(bulk_conn, pull->header.arg);

    if (pull->size < 2 * sizeof(uint64_t) || bulk_conn->piece_count == SHUNT_PIECES_MAX)
        return false;
    if (!tx || tx->is_returned) {
        piece_send_withdrawn(bulk_conn, pull->header.slot);
        return true;
    }

    uint64_t offset = shunt_load64(pull->body), size = shunt_load64(pull->body + sizeof offset);
    if (size == 0 || offset > tx->layout.size || size > tx->layout.size - offset)
        return false;
    tx->was_used = true;

    struct piece *crossed = find_crossed(bulk_conn, pull->header.slot, tx, offset, size);
    if (crossed && crossed->is_answered)
        return true;

    struct piece *piece =
        crossed ? crossed : piece_new(tx, PIECE_PULLED, pull->header.slot, offset, size);
    if (!piece) {
        piece_send_verdict(bulk_conn, pull->header.slot, SHUNT_RESOURCE_EXHAUSTED,
                           "it is out of memory");
        return true;
    }
    piece_set_stage(piece, PIECE_PULLED);
    piece->flags = pull->header.code;
    if (!read_wishes(piece, pull->body + 2 * sizeof(uint64_t), pull->body + pull->size))
        return false;
    if (!crossed)
        piece_serve(piece);
    return true;
}

/* A piece that is gone has had its verdict. */
void tx_proto_on_done(struct bulk_conn *bulk_conn, struct frame_header done)
{
    struct piece *piece = find_piece(bulk_conn, done.slot);

    if (!piece)
        return;
    if ((done.code & DONE_WANTS_VERDICT) && piece->is_answered)
        piece_send_verdict(bulk_conn, piece->id, SHUNT_OK, "");
    piece->tx->was_used = true;
    piece->grant.was_fetched = !(done.code & DONE_UNFINISHED);
    piece_retire(piece);
}

static void take_back(struct bulk_tx *tx)
{
    bulk_tx_withdraw(tx);
    if (tx->returned)
        tx->returned(tx);
}

void tx_proto_take_back(struct bulk_tx *tx)
{
    tx->is_returned = true;
    if (tx->retiring_count == 0)
        take_back(tx);
}

void tx_proto_on_return(struct bulk_conn *bulk_conn, uint32_t id)
{
    struct bulk_tx *tx = tx_proto_find(bulk_conn, id);

    if (!tx)
        return;
    tx_proto_retire_ahead(tx);
    tx_proto_take_back(tx);
}

bool tx_proto_expire(struct bulk_conn *bulk_conn)
{
    bool has_more = false;

    for (size_t i = 0; i < BULK_TX_BUCKETS; i++) {
        list_for_each (link, &bulk_conn->txs[i]) {
            struct bulk_tx *tx = bulk_tx_at(link);

            if (tx->expires && !tx->was_used) {
                log_line(warning_level(bulk_conn->bulk_worker->scheduler),
                         "the client at %s has neither read nor released a reply's bulk for as "
                         "long as SHUNT_STALL_TIMEOUT allows; it is taken back",
                         bulk_conn->connection->params.peer);
                take_back(tx);
                continue;
            }
            tx->was_used = false;
            has_more |= tx->expires;
        }
    }
    return has_more;
}

void tx_proto_return_all(struct bulk_conn *bulk_conn)
{
    for (size_t i = 0; i < BULK_TX_BUCKETS; i++)
        for (struct list *link; (link = list_pop(&bulk_conn->txs[i]));)
            take_back(bulk_tx_at(link));
}
