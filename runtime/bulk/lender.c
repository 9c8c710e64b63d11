#include "bulk/lender.h"

#include "base/error.h"
#include "bulk/relay.h"
#include "process/log.h"

enum {
    FRAMED_PIECE_MAX = 1 << 20,
    WARY_PIECES = 256,
    POLLERS_OF_ONE_PEER = 2, /* its message lane and its bulk lane */
    ORPHANS_MAX = 2 * SHUNT_PIECES_MAX,
};

/* From a PULL to its DONE. It may wait for an event, then for staging; then it is granted. */
struct piece {
    struct list link, queue;
    struct ferry *ferry;
    struct loan *loan;
    uint32_t id;
    unsigned flags; /* PULL_* */
    uint64_t offset, size;
    struct device_job job;
    struct relay *relay;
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

static struct loan *loan_at(struct list *link)
{
    return container_of(link, struct loan, bucket);
}

/* Calls queue behind what is in the window, so it narrows while there have lately been any. */
static uint64_t window_size(const struct ferry *ferry)
{
    uint64_t size = (uint64_t)ferry->depot->settings->of[SETTING_BULK_WINDOW];

    return ferry->wary_pieces > 0 ? size / 4 : size;
}

static void look_for_calls(struct ferry *ferry)
{
    struct outbox *outbox = &ferry->connection->outbox;

    if (outbox->has_sent_message)
        ferry->wary_pieces = WARY_PIECES;
    else if (ferry->wary_pieces > 0)
        ferry->wary_pieces--;
    outbox->has_sent_message = false;
}

/* ---- Frames ---- */

static struct piece *next_to_send(const struct ferry *ferry)
{
    struct piece *piece = container_of(ferry->queued.next, struct piece, queue);

    return !list_empty(&ferry->queued) &&
                   (piece->has_begun || ferry->unacknowledged == 0 ||
                    ferry->unacknowledged + piece->size <= window_size(ferry))
               ? piece
               : NULL;
}

static void wake_sender(struct ferry *ferry)
{
    if (!ferry->connection)
        return;
    if (next_to_send(ferry))
        outbox_push_producer(&ferry->connection->outbox, &ferry->sender);
    else if (ferry->sender.packets.first)
        ferry->sender.can_produce = false;
    else
        outbox_drop(&ferry->connection->outbox, &ferry->sender);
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

size_t lender_produce(struct sender *sender, shunt_lane *lane)
{
    struct ferry *ferry = container_of(sender, struct ferry, sender);
    struct piece *piece = next_to_send(ferry);
    const shunt_span *span = &piece->window.span;
    size_t size = lane->ops->send_payload
                      ? lane->ops->send_payload(lane, piece->id, span->segments, span->count)
                      : copy_into_lane(lane, piece);

    if (size > 0 && !piece->has_begun) {
        piece->has_begun = true;
        ferry->unacknowledged += piece->size;
    }
    window_advance(&piece->window, size);
    if (span->size == 0)
        list_remove(&piece->queue);
    piece->loan->was_used = true;
    sender->can_produce = next_to_send(ferry) != NULL;
    return size;
}

/* ---- Ending ---- */

static void end_piece(struct piece *piece)
{
    struct ferry *ferry = piece->ferry;

    device_job_cancel(&piece->job);
    if (piece->relay)
        relay_abandon(piece->relay, &ferry->orphans);
    if (piece->lane)
        piece->lane->ops->revoke(piece->lane->lane, &piece->grant);
    if (piece->has_begun)
        ferry->unacknowledged -= piece->size;
    pool_give(&ferry->depot->pool, piece->staging);
    list_remove(&piece->link);
    list_remove(&piece->queue);
    ferry->piece_count--;
    free(piece);
    wake_sender(ferry);
}

static void send_verdict(struct ferry *ferry, uint32_t id, shunt_status status, const char *text)
{
    ferry_send(ferry, (struct frame_header){FRAME_VERDICT, .code = (uint16_t)status, .slot = id},
               text, min_size(strlen(text), FERRY_TEXT_MAX));
}

static void send_withdrawn(struct ferry *ferry, uint32_t id)
{
    send_verdict(ferry, id, SHUNT_ABORTED,
                 "it has taken its memory back: its call has ended, or the bulk lay unread for "
                 "its SHUNT_STALL_TIMEOUT");
}

static void fail_piece(struct piece *piece, shunt_status status)
{
    send_verdict(piece->ferry, piece->id, status, shunt_last_error());
    end_piece(piece);
}

void lender_end_pieces(struct loan *loan)
{
    list_for_each (link, &loan->ferry->pieces) {
        if (piece_at(link)->loan == loan) {
            send_withdrawn(loan->ferry, piece_at(link)->id);
            end_piece(piece_at(link));
        }
    }
}

void lender_stop(struct ferry *ferry)
{
    list_for_each (link, &ferry->pieces)
        end_piece(piece_at(link));
    while (list_pop(&ferry->orphans))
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
    ferry_send(piece->ferry, header, body, sizeof size + ticket_size);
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
    uint64_t most = min_size(FRAMED_PIECE_MAX, window_size(piece->ferry) / 2);

    window_shorten(&piece->window, min_size(piece->window.span.size, most));
    send_grant(piece, WAY_FRAMES, piece->window.span.size, body, 0);
    list_append(&piece->ferry->queued, &piece->queue);
    wake_sender(piece->ferry);
}

static shunt_status grant_by(struct piece *piece, enum way way)
{
    const struct wish *wish = &piece->wishes[way];
    struct bulk_lane *lane = wish->is_there ? ferry_lane(piece->ferry, way) : NULL;
    uint8_t body[sizeof(uint64_t) + SHUNT_TICKET_MAX];
    size_t size = 0;

    if (!lane)
        return SHUNT_UNIMPLEMENTED;
    depot_show(piece->ferry->depot, &piece->window.span.allocation);
    piece->grant = (shunt_grant){.from = piece->window.span, .to_map = piece->flags & PULL_TO_MAP};

    shunt_status status = lane->ops->grant(lane->lane, &piece->grant, wish->bytes, wish->size,
                                           body + sizeof(uint64_t), &size);
    if (status == SHUNT_OK) {
        piece->lane = lane;
        send_grant(piece, way, piece->grant.size, body, size);
    } else if (!piece->grant.to_map) {
        ferry_tell_fallback(piece->ferry, way, status);
    }
    return status;
}

/* Frames take this worker's time and hold calls up, so there must be no other peer, nor calls. */
static bool prefers_frames(const struct piece *piece)
{
    const struct scheduler *scheduler = piece->ferry->depot->scheduler;
    const struct bulk_lane *lane = &piece->ferry->lanes[WAY_LANE];

    return (piece->flags & PULL_TAKES_FRAMES) && (piece->flags & PULL_PREFERS_FRAMES) &&
           piece->ferry->wary_pieces == 0 && scheduler_is_spinning(scheduler) &&
           scheduler->poller_count <= POLLERS_OF_ONE_PEER && lane->ops &&
           lane->ops->prefers_frames && lane->ops->prefers_frames(lane->lane, &piece->window.span);
}

static void grant_host_memory(struct piece *piece)
{
    look_for_calls(piece->ferry);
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

static void on_relayed(void *owner, struct block *buffer, shunt_status status)
{
    struct piece *piece = owner;

    piece->relay = NULL;
    piece->staging = buffer;
    on_staged(piece, status);
}

static shunt_status load_from_device(struct piece *piece)
{
    struct depot *depot = piece->ferry->depot;
    const shunt_span *span = &piece->window.span;

    window_shorten(&piece->window, min_size(span->size, STAGING_SIZE));
    piece->staging = pool_take(&depot->pool, STAGING_SIZE, span->allocation.device);
    piece->job.done = on_loaded;
    return piece->staging
               ? device_job_copy(depot, &piece->job, span, piece->staging->allocation.base, false)
               : SHUNT_RESOURCE_EXHAUSTED;
}

static shunt_status load_from_peer(struct piece *piece, const struct run *run)
{
    const shunt_segment *first = piece->window.span.segments;
    size_t orphans = 0;

    list_for_each (link, &piece->ferry->orphans)
        orphans++;
    if (orphans >= ORPHANS_MAX)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "it is still fetching pieces that were given up, to forward them");
    window_shorten(&piece->window, min_size(first->size, STAGING_SIZE));
    return relay_start(piece->ferry->depot, run->remote, (uintptr_t)first->data, first->size,
                       on_relayed, piece, &piece->relay);
}

static void serve(struct piece *piece);

static void on_ready(struct device_job *job, shunt_status status)
{
    struct piece *piece = container_of(job, struct piece, job);

    if (status != SHUNT_OK) {
        fail_piece(piece, status);
        return;
    }
    layout_mark_ready(&piece->loan->layout, job->copy.event);
    serve(piece);
}

static void serve(struct piece *piece)
{
    struct run *run = layout_view(&piece->loan->layout, piece->offset, piece->size, &piece->window);
    shunt_device device = run->allocation.device;
    shunt_status status = SHUNT_OK;

    if (run->ready) {
        piece->job.done = on_ready;
        status = device_job_await(piece->ferry->depot, &piece->job, run->ready);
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

struct loan *lender_find_loan(const struct ferry *ferry, uint32_t id)
{
    list_for_each (link, &ferry->loans[id % FERRY_BUCKETS])
        if (loan_at(link)->id == id)
            return loan_at(link);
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

bool lender_on_pull(struct ferry *ferry, const struct inbound *pull)
{
    struct loan *loan = lender_find_loan(ferry, pull->header.arg);

    if (pull->size < 2 * sizeof(uint64_t) || ferry->piece_count == SHUNT_PIECES_MAX)
        return false;
    if (!loan) {
        send_withdrawn(ferry, pull->header.slot);
        return true;
    }

    uint64_t offset = shunt_load64(pull->body), size = shunt_load64(pull->body + sizeof offset);
    if (size == 0 || offset > loan->layout.size || size > loan->layout.size - offset)
        return false;

    struct piece *piece = malloc(sizeof *piece);
    if (!piece) {
        send_verdict(ferry, pull->header.slot, SHUNT_RESOURCE_EXHAUSTED, "it is out of memory");
        return true;
    }
    memset(piece, 0, offsetof(struct piece, window));
    piece->ferry = ferry;
    piece->loan = loan;
    piece->id = pull->header.slot;
    piece->flags = pull->header.code;
    piece->offset = offset;
    piece->size = size;
    loan->was_used = true;
    list_append(&ferry->pieces, &piece->link);
    ferry->piece_count++;
    if (!read_wishes(piece, pull->body + 2 * sizeof(uint64_t), pull->body + pull->size))
        return false;
    serve(piece);
    return true;
}

/* A piece that is gone has had its verdict. */
void lender_on_done(struct ferry *ferry, struct frame_header done)
{
    list_for_each (link, &ferry->pieces) {
        struct piece *piece = piece_at(link);

        if (piece->id != done.slot)
            continue;
        if (done.code && piece->is_answered)
            send_verdict(ferry, piece->id, SHUNT_OK, "");
        end_piece(piece);
        return;
    }
}

static void take_back(struct loan *loan)
{
    loan_withdraw(loan);
    if (loan->returned)
        loan->returned(loan);
}

void lender_on_return(struct ferry *ferry, uint32_t id)
{
    struct loan *loan = lender_find_loan(ferry, id);

    if (loan)
        take_back(loan);
}

bool lender_expire_loans(struct ferry *ferry)
{
    bool has_more = false;

    for (size_t i = 0; i < FERRY_BUCKETS; i++) {
        list_for_each (link, &ferry->loans[i]) {
            struct loan *loan = loan_at(link);

            if (loan->expires && !loan->was_used) {
                log_line(warning_level(ferry->depot->scheduler),
                         "the client at %s has neither read nor released a reply's bulk for as "
                         "long as SHUNT_STALL_TIMEOUT allows; it is taken back",
                         ferry->connection->terms.peer);
                take_back(loan);
                continue;
            }
            loan->was_used = false;
            has_more |= loan->expires;
        }
    }
    return has_more;
}

void lender_return_all(struct ferry *ferry)
{
    for (size_t i = 0; i < FERRY_BUCKETS; i++)
        for (struct list *link; (link = list_pop(&ferry->loans[i]));)
            take_back(loan_at(link));
}
