/* Chooses a piece's way, and stages it if no lane can take it from where it is. */
#include "base/error.h"
#include "bulk/bulk_forward.h"
#include "bulk/pieces/piece.h"

enum {
    POLLERS_OF_ONE_PEER = 2, /* its message lane and its bulk lane */
    ORPHANS_MAX = 2 * SHUNT_PIECES_MAX,
};

static void grant_host_memory(struct piece *piece);

static void decline(struct piece *piece)
{
    uint8_t body[sizeof(uint64_t)];

    piece_send_grant(piece, WAY_NONE, piece->window.span.size, body, 0);
    piece_end(piece);
}

static void send_ticket(struct piece *piece, uint8_t *body, size_t ticket_size)
{
    struct bulk_conn *bulk_conn = piece->bulk_conn;
    enum way way = (enum way)(piece->lane - bulk_conn->lanes);

    if ((piece->flags & PULL_WISH_STANDS) && way == WAY_LANE && !piece->staging &&
        piece->lane->ops->grants_ahead)
        bulk_conn->standing =
            (struct standing_wish){piece->wishes[way], piece->window.span.allocation.device};
    piece_send_grant(piece, way, piece->grant.size, body, ticket_size);
}

/* A grant made ahead needs no fallback, since a pull follows. */
static void note_refusal(struct piece *piece, enum way way, shunt_status status)
{
    piece->lane = NULL;
    piece->refused_ways |= 1U << way;
    if (!piece->grant.to_map && !piece->grant.is_ahead)
        bulk_conn_report_fallback(piece->bulk_conn, way, status);
}

static void on_granted(shunt_grant *grant, shunt_status status, const uint8_t *ticket, size_t size)
{
    struct piece *piece = container_of(grant, struct piece, grant);
    uint8_t body[sizeof(uint64_t) + SHUNT_TICKET_MAX];

    if (status == SHUNT_OK) {
        memcpy(body + sizeof(uint64_t), ticket, size);
        send_ticket(piece, body, size);
        return;
    }
    note_refusal(piece, (enum way)(piece->lane - piece->bulk_conn->lanes), status);
    if (grant->is_ahead)
        piece->refused_ways = 0;
    if (piece->stage == PIECE_AHEAD)
        piece_end(piece);
    else if (piece->staging)
        grant_host_memory(piece);
    else
        piece_serve(piece);
}

/* OK if the lane has granted it, or will say later. */
static shunt_status grant_by(struct piece *piece, enum way way)
{
    const struct wish *wish = &piece->wishes[way];
    struct bulk_lane *lane = wish->is_there && !(piece->refused_ways & 1U << way)
                                 ? bulk_conn_lane(piece->bulk_conn, way)
                                 : NULL;
    uint8_t body[sizeof(uint64_t) + SHUNT_TICKET_MAX];
    size_t size = 0;

    if (!lane)
        return SHUNT_UNIMPLEMENTED;
    bulk_worker_show(piece->bulk_conn->bulk_worker, &piece->window);
    piece->lane = lane;
    piece->grant = (shunt_grant){.from = window_span(&piece->window, lane->ops->mixes_allocations),
                                 .allocations = piece->window.allocations,
                                 .to_map = piece->flags & PULL_TO_MAP,
                                 .is_ahead = piece->stage == PIECE_AHEAD,
                                 .granted = on_granted};

    shunt_status status = lane->ops->grant(lane->lane, &piece->grant, wish->bytes, wish->size,
                                           body + sizeof(uint64_t), &size);
    if (status == SHUNT_OK)
        send_ticket(piece, body, size);
    else if (status != SHUNT_WOULD_BLOCK)
        note_refusal(piece, way, status);
    return status == SHUNT_WOULD_BLOCK ? SHUNT_OK : status;
}

void tx_proto_grant_ahead(struct bulk_tx *tx)
{
    struct bulk_conn *bulk_conn = tx->bulk_conn;
    const struct run *first = tx->layout.runs;

    if (!bulk_conn->standing.wish.is_there || bulk_conn->ahead_count == AHEAD_MAX || first->ready ||
        first->remote || first->allocation.device != bulk_conn->standing.source)
        return;

    uint64_t size = min_size(tx->layout.size, bulk_conn->lanes[WAY_LANE].ops->piece_size);
    struct piece *piece = piece_new(tx, PIECE_AHEAD, PULL_ID_AHEAD | tx->id, 0, size);
    if (!piece)
        return;
    piece->wishes[WAY_LANE] = bulk_conn->standing.wish;
    layout_view(&tx->layout, 0, size, &piece->window);
    if (grant_by(piece, WAY_LANE) != SHUNT_OK)
        piece_end(piece);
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
    pieces_look_for_calls(piece->bulk_conn);
    if (!prefers_frames(piece) && grant_by(piece, WAY_LANE) == SHUNT_OK)
        return;
    if (piece->flags & PULL_TAKES_FRAMES)
        piece_grant_frames(piece);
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
    piece_fail(piece, SHUNT_FAILED_PRECONDITION);
}

/* ---- Staging ---- */

static void on_staged(struct piece *piece, shunt_status status)
{
    const shunt_allocation *buffer = &piece->staging->allocation;

    if (status != SHUNT_OK) {
        piece_fail(piece, status);
        return;
    }
    window_of(&piece->window, buffer->base, piece->window.span.size, buffer);
    piece->refused_ways = 0;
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
    uint64_t most =
        piece->wishes[WAY_LANE].is_there ? STAGING_SIZE : pieces_most_framed(piece->bulk_conn);

    window_shorten(&piece->window, min_size(span->size, min_size(most, STAGING_SIZE)));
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

static void on_ready(struct device_job *job, shunt_status status)
{
    struct piece *piece = container_of(job, struct piece, job);

    if (status != SHUNT_OK) {
        piece_fail(piece, status);
        return;
    }
    layout_mark_ready(&piece->tx->layout, job->copy.event);
    piece_serve(piece);
}

void piece_serve(struct piece *piece)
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
        piece_fail(piece, status);
}
