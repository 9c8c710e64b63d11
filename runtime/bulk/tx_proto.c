#include "bulk/tx_proto.h"

#include "base/error.h"
#include "bulk/bulk_forward.h"
#include "process/log.h"

enum {
    FRAMED_PIECE_MAX = 1 << 20,
    NARROW_PIECES = 256,
    POLLERS_OF_ONE_PEER = 2, /* its message lane and its bulk lane */
    ORPHANS_MAX = 2 * SHUNT_PIECES_MAX,
};

/* From a PULL to its DONE. It may wait for an event, then for staging; then it is granted. */
struct piece {
    struct list link, queue;
    struct bulk_conn *bulk_conn;
    struct bulk_tx *tx;
    uint32_t id;
    unsigned flags; /* PULL_* */
    uint64_t offset, size;
    struct device_job job;
    struct bulk_forward *forward;
    struct block *staging;
    struct bulk_lane *lane; /* that has granted it */
    shunt_grant grant;
    bool is_answered, has_begun; /* to leave as frames */

    /* These are large, and are not zeroed. */
    struct window window; /* what is granted; of frames, what is yet to be sent */
    struct wish {
        bool is_there;
        uint16_t size;
        uint8_t bytes[SHUNT_WISH_MAX];
    } wishes[WAY_COUNT];
};

static struct piece *piece_at(struct list *link)
{
    return container_of(link, struct piece, link);
}

static struct bulk_tx *bulk_tx_at(struct list *link)
{
    return container_of(link, struct bulk_tx, bucket);
}

/* Calls queue behind what is in the window, so it narrows while there have lately been any. */
static uint64_t window_size(const struct bulk_conn *bulk_conn)
{
    uint64_t size = (uint64_t)bulk_conn->bulk_worker->settings->of[SETTING_BULK_WINDOW];

    return bulk_conn->narrow_pieces > 0 ? size / 4 : size;
}

static void look_for_calls(struct bulk_conn *bulk_conn)
{
    struct outbox *outbox = &bulk_conn->connection->outbox;

    if (outbox->has_sent_message)
        bulk_conn->narrow_pieces = NARROW_PIECES;
    else if (bulk_conn->narrow_pieces > 0)
        bulk_conn->narrow_pieces--;
    outbox->has_sent_message = false;
}

/* ---- Frames ---- */

static struct piece *next_to_send(const struct bulk_conn *bulk_conn)
{
    struct piece *piece = container_of(bulk_conn->queued.next, struct piece, queue);

    return !list_empty(&bulk_conn->queued) &&
                   (piece->has_begun || bulk_conn->unacknowledged == 0 ||
                    bulk_conn->unacknowledged + piece->size <= window_size(bulk_conn))
               ? piece
               : NULL;
}

static void wake_sendq(struct bulk_conn *bulk_conn)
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
    size_t least = min_size(FRAME_HEADER_SIZE + span->size, lane->max_frame / 2), room, size = 0;
    uint8_t *out = lane->ops->reserve(lane, least, &room);

    if (!out)
        return 0;
    frame_write_header(out, (struct frame_header){FRAME_DATA, .slot = piece->id});
    room -= FRAME_HEADER_SIZE;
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

/* ---- Ending ---- */

static void end_piece(struct piece *piece)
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
    bulk_conn->piece_count--;
    free(piece);
    wake_sendq(bulk_conn);
}

static void send_verdict(struct bulk_conn *bulk_conn, uint32_t id, shunt_status status,
                         const char *text)
{
    bulk_conn_send(bulk_conn,
                   (struct frame_header){FRAME_VERDICT, .code = (uint16_t)status, .slot = id}, text,
                   min_size(strlen(text), BULK_TEXT_MAX));
}

static void send_withdrawn(struct bulk_conn *bulk_conn, uint32_t id)
{
    send_verdict(bulk_conn, id, SHUNT_ABORTED,
                 "it has taken its memory back: its call has ended, or the bulk lay unread for "
                 "its SHUNT_STALL_TIMEOUT");
}

static void fail_piece(struct piece *piece, shunt_status status)
{
    send_verdict(piece->bulk_conn, piece->id, status, shunt_last_error());
    end_piece(piece);
}

void tx_proto_end_pieces(struct bulk_tx *tx)
{
    list_for_each (link, &tx->bulk_conn->pieces) {
        if (piece_at(link)->tx == tx) {
            send_withdrawn(tx->bulk_conn, piece_at(link)->id);
            end_piece(piece_at(link));
        }
    }
}

void tx_proto_stop(struct bulk_conn *bulk_conn)
{
    list_for_each (link, &bulk_conn->pieces)
        end_piece(piece_at(link));
    while (list_pop(&bulk_conn->orphans))
        continue;
}

/* ---- Granting ---- */

/* `body` has room for the size ahead of the ticket. */
static void send_grant(struct piece *piece, enum way way, uint64_t size, uint8_t *body,
                       size_t ticket_size)
{
    struct frame_header header = {FRAME_GRANT, .code = (uint16_t)way, .slot = piece->id,
                                  .arg = piece->staging ? GRANT_IS_STAGED : 0};

    piece->is_answered = true;
    piece->size = size;
    shunt_store64(body, size);
    bulk_conn_send(piece->bulk_conn, header, body, sizeof size + ticket_size);
}

static void decline(struct piece *piece)
{
    uint8_t body[sizeof(uint64_t)];

    send_grant(piece, WAY_NONE, piece->window.span.size, body, 0);
    end_piece(piece);
}

static void grant_frames(struct piece *piece)
{
    uint8_t body[sizeof(uint64_t)];
    uint64_t most = min_size(FRAMED_PIECE_MAX, window_size(piece->bulk_conn) / 2);

    window_shorten(&piece->window, min_size(piece->window.span.size, most));
    send_grant(piece, WAY_FRAMES, piece->window.span.size, body, 0);
    list_append(&piece->bulk_conn->queued, &piece->queue);
    wake_sendq(piece->bulk_conn);
}

static shunt_status grant_by(struct piece *piece, enum way way)
{
    const struct wish *wish = &piece->wishes[way];
    struct bulk_lane *lane = wish->is_there ? bulk_conn_lane(piece->bulk_conn, way) : NULL;
    uint8_t body[sizeof(uint64_t) + SHUNT_TICKET_MAX];
    size_t size = 0;

    if (!lane)
        return SHUNT_UNIMPLEMENTED;
    bulk_worker_show(piece->bulk_conn->bulk_worker, &piece->window.span.allocation);
    piece->grant = (shunt_grant){.from = piece->window.span, .to_map = piece->flags & PULL_TO_MAP};

    shunt_status status = lane->ops->grant(lane->lane, &piece->grant, wish->bytes, wish->size,
                                           body + sizeof(uint64_t), &size);
    if (status == SHUNT_OK) {
        piece->lane = lane;
        send_grant(piece, way, piece->grant.size, body, size);
    } else if (!piece->grant.to_map) {
        bulk_conn_report_fallback(piece->bulk_conn, way, status);
    }
    return status;
}

/* Frames take this worker's time and hold calls up, so there must be no other peer, nor calls. */
static bool prefers_frames(const struct piece *piece)
{
    const struct scheduler *scheduler = piece->bulk_conn->bulk_worker->scheduler;
    const struct bulk_lane *lane = &piece->bulk_conn->lanes[WAY_LANE];

    return (piece->flags & PULL_TAKES_FRAMES) && (piece->flags & PULL_PREFERS_FRAMES) &&
           piece->bulk_conn->narrow_pieces == 0 && scheduler_is_spinning(scheduler) &&
           scheduler->poller_count <= POLLERS_OF_ONE_PEER && lane->ops &&
           lane->ops->prefers_frames && lane->ops->prefers_frames(lane->lane, &piece->window.span);
}

static void grant_host_memory(struct piece *piece)
{
    look_for_calls(piece->bulk_conn);
    if (!prefers_frames(piece) && grant_by(piece, WAY_LANE) == SHUNT_OK)
        return;
    if (piece->flags & PULL_TAKES_FRAMES)
        grant_frames(piece);
    else
        decline(piece);
}

static void grant_mapping(struct piece *piece, const struct run *run)
{
    const shunt_span *span = &piece->window.span;
    shunt_status status = SHUNT_UNIMPLEMENTED;

    if (run->remote || span->count > 1 || span->size < piece->size)
        shunt_error(SHUNT_FAILED_PRECONDITION, "the value is not one range of its own memory");
    else if ((status = grant_by(piece, way_of(run->allocation.device))) == SHUNT_OK)
        return;
    else if (status == SHUNT_UNIMPLEMENTED)
        shunt_error(SHUNT_FAILED_PRECONDITION, "no lane between the two ends maps such memory");
    fail_piece(piece, SHUNT_FAILED_PRECONDITION);
}

/* ---- Staging ---- */

static void on_staged(struct piece *piece, shunt_status status)
{
    const shunt_allocation *buffer = &piece->staging->allocation;

    if (status != SHUNT_OK) {
        fail_piece(piece, status);
        return;
    }
    window_of(&piece->window, buffer->base, piece->window.span.size, buffer);
    grant_host_memory(piece);
}

static void on_loaded(struct device_job *job, shunt_status status)
{
    on_staged(container_of(job, struct piece, job), status);
}

static void on_forwarded(void *owner, struct block *buffer, shunt_status status)
{
    struct piece *piece = owner;

    piece->forward = NULL;
    piece->staging = buffer;
    on_staged(piece, status);
}

static shunt_status load_from_device(struct piece *piece)
{
    struct bulk_worker *bulk_worker = piece->bulk_conn->bulk_worker;
    const shunt_span *span = &piece->window.span;

    window_shorten(&piece->window, min_size(span->size, STAGING_SIZE));
    piece->staging = pool_take(&bulk_worker->pool, STAGING_SIZE, span->allocation.device);
    piece->job.done = on_loaded;
    return piece->staging ? device_job_copy(bulk_worker, &piece->job, span,
                                            piece->staging->allocation.base, false)
                          : SHUNT_RESOURCE_EXHAUSTED;
}

static shunt_status load_from_peer(struct piece *piece, const struct run *run)
{
    const shunt_segment *first = piece->window.span.segments;
    size_t orphans = 0;

    list_for_each (link, &piece->bulk_conn->orphans)
        orphans++;
    if (orphans >= ORPHANS_MAX)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "it is still fetching pieces that were given up, to forward them");
    window_shorten(&piece->window, min_size(first->size, STAGING_SIZE));
    return bulk_forward_start(piece->bulk_conn->bulk_worker, run->remote, (uintptr_t)first->data,
                              first->size, on_forwarded, piece, &piece->forward);
}

static void serve(struct piece *piece);

static void on_ready(struct device_job *job, shunt_status status)
{
    struct piece *piece = container_of(job, struct piece, job);

    if (status != SHUNT_OK) {
        fail_piece(piece, status);
        return;
    }
    layout_mark_ready(&piece->tx->layout, job->copy.event);
    serve(piece);
}

static void serve(struct piece *piece)
{
    struct run *run = layout_view(&piece->tx->layout, piece->offset, piece->size, &piece->window);
    shunt_device device = run->allocation.device;
    shunt_status status = SHUNT_OK;

    if (run->ready) {
        piece->job.done = on_ready;
        status = device_job_await(piece->bulk_conn->bulk_worker, &piece->job, run->ready);
    } else if (piece->flags & PULL_TO_MAP) {
        grant_mapping(piece, run);
    } else if (device == SHUNT_HOST && !run->remote) {
        grant_host_memory(piece);
    } else if (!run->remote && (grant_by(piece, way_of(device)) == SHUNT_OK ||
                                grant_by(piece, WAY_LANE) == SHUNT_OK)) {
        return;
    } else if (!(piece->flags & PULL_TAKES_FRAMES) && !piece->wishes[WAY_LANE].is_there) {
        decline(piece);
    } else {
        status = run->remote ? load_from_peer(piece, run) : load_from_device(piece);
    }
    if (status != SHUNT_OK)
        fail_piece(piece, status);
}

/* ---- What the receiver says ---- */

struct bulk_tx *tx_proto_find(const struct bulk_conn *bulk_conn, uint32_t id)
{
    list_for_each (link, &bulk_conn->txs[id % BULK_TX_BUCKETS])
        if (bulk_tx_at(link)->id == id)
            return bulk_tx_at(link);
    return NULL;
}

/* Each is a uint16 way, a uint16 size and its bytes. Ways from newer versions are skipped. */
static bool read_wishes(struct piece *piece, const uint8_t *at, const uint8_t *end)
{
    for (size_t way = 0; way < WAY_COUNT; way++)
        piece->wishes[way].is_there = false;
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

bool tx_proto_on_pull(struct bulk_conn *bulk_conn, const struct inbound *pull)
{
    struct bulk_tx *tx = tx_proto_find(bulk_conn, pull->header.arg);

    if (pull->size < 2 * sizeof(uint64_t) || bulk_conn->piece_count == SHUNT_PIECES_MAX)
        return false;
    if (!tx) {
        send_withdrawn(bulk_conn, pull->header.slot);
        return true;
    }

    uint64_t offset = shunt_load64(pull->body), size = shunt_load64(pull->body + sizeof offset);
    if (size == 0 || offset > tx->layout.size || size > tx->layout.size - offset)
        return false;

    struct piece *piece = malloc(sizeof *piece);
    if (!piece) {
        send_verdict(bulk_conn, pull->header.slot, SHUNT_RESOURCE_EXHAUSTED, "it is out of memory");
        return true;
    }
    memset(piece, 0, offsetof(struct piece, window));
    piece->bulk_conn = bulk_conn;
    piece->tx = tx;
    piece->id = pull->header.slot;
    piece->flags = pull->header.code;
    piece->offset = offset;
    piece->size = size;
    tx->was_used = true;
    list_append(&bulk_conn->pieces, &piece->link);
    bulk_conn->piece_count++;
    if (!read_wishes(piece, pull->body + 2 * sizeof(uint64_t), pull->body + pull->size))
        return false;
    serve(piece);
    return true;
}

/* A piece that is gone has had its verdict. */
void tx_proto_on_done(struct bulk_conn *bulk_conn, struct frame_header done)
{
    list_for_each (link, &bulk_conn->pieces) {
        struct piece *piece = piece_at(link);

        if (piece->id != done.slot)
            continue;
        if (done.code && piece->is_answered)
            send_verdict(bulk_conn, piece->id, SHUNT_OK, "");
        end_piece(piece);
        return;
    }
}

static void take_back(struct bulk_tx *tx)
{
    bulk_tx_withdraw(tx);
    if (tx->returned)
        tx->returned(tx);
}

void tx_proto_on_return(struct bulk_conn *bulk_conn, uint32_t id)
{
    struct bulk_tx *tx = tx_proto_find(bulk_conn, id);

    if (tx)
        take_back(tx);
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
