/* When a read asks, for what, and with which wishes. */
#include "base/error.h"
#include "bulk/pulls/pull.h"

enum {
    PULLS_PER_READ = 8,
    STAGED_PULLS_PER_READ = 4,
    PIECE_SIZE_MIN = 32 << 10,
    WHOLE_GRANTS_TO_GROW = 8,
    /* The rest are left for reads that have nothing asked for, however long a sender takes. */
    OVERLAPPED_PULLS_MAX = SHUNT_PIECES_MAX * 3 / 4,
};

/* Appends a lane's wish, if it has one. */
static size_t add_wish(struct pull *pull, enum way way, uint8_t *out)
{
    const struct bulk_read *read = pull->read;
    struct bulk_lane *lane =
        read->failed_ways & 1U << way ? NULL : bulk_conn_lane(pull->bulk_conn, way);
    size_t size = 0;

    if (!lane || (read->map_size && !lane->ops->map))
        return 0;

    shunt_span into =
        read->map_size ? (shunt_span){0} : window_span(&pull->window, lane->ops->mixes_allocations);
    shunt_status status =
        lane->ops->wish(lane->lane, read->map_size ? NULL : &into, out + sizeof(uint32_t), &size);
    if (status != SHUNT_OK) {
        bulk_conn_report_fallback(pull->bulk_conn, way, status);
        return 0;
    }
    if (!read->map_size) {
        window_shorten(&pull->window, pull->size = into.size);
        bulk_worker_show(pull->bulk_conn->bulk_worker, &pull->window);
    }
    pull->wished_ways |= 1U << way;
    shunt_store32(out, way | (uint32_t)size << 16);
    return sizeof(uint32_t) + size;
}

static size_t add_wishes(struct pull *pull, shunt_device device, uint8_t *out)
{
    size_t size = 0;

    if (device != SHUNT_HOST && pull->read->rx->has_devices)
        size = add_wish(pull, way_of(device), out);
    return size + add_wish(pull, WAY_LANE, out + size);
}

static shunt_status aim_at_staging(struct pull *pull, shunt_device device)
{
    pull->size = min_size(pull->size, STAGING_SIZE);
    pull->staging = pool_take(&pull->bulk_conn->bulk_worker->pool, STAGING_SIZE, device);
    if (!pull->staging)
        return SHUNT_RESOURCE_EXHAUSTED;
    window_of(&pull->window, pull->staging->allocation.base, pull->size,
              &pull->staging->allocation);
    return SHUNT_OK;
}

/* Chooses where the bytes go, and writes the wishes for that. */
static shunt_status aim(struct pull *pull, uint8_t *wishes, size_t *size)
{
    struct bulk_read *read = pull->read;

    if (read->map_size) {
        *size = add_wishes(pull, SHUNT_CUDA(0), wishes);
        return *size
                   ? SHUNT_OK
                   : shunt_error(SHUNT_FAILED_PRECONDITION,
                                 "cannot map the bulk: no lane of this %s connection can; read it",
                                 pull->bulk_conn->connection->outbox.lane->name);
    }

    shunt_device device =
        layout_view(&read->into, pull->offset, pull->size, &pull->window)->allocation.device;
    pull->size = pull->window.span.size;
    if (device != SHUNT_HOST) {
        if (pull->offset >= read->staged_until && (*size = add_wishes(pull, device, wishes)))
            return SHUNT_OK;
        if (aim_at_staging(pull, device) != SHUNT_OK)
            return SHUNT_RESOURCE_EXHAUSTED;
    }
    pull->takes_frames = true;
    *size = add_wishes(pull, SHUNT_HOST, wishes);
    return SHUNT_OK;
}

/* Whether the sender may choose between frames and the lane. */
static bool is_timed(const struct pull *pull)
{
    const struct bulk_conn *bulk_conn = pull->bulk_conn;

    return pull->takes_frames && (pull->wished_ways & 1U << WAY_LANE) &&
           bulk_conn->lanes[WAY_LANE].ops->prefers_frames &&
           scheduler_is_spinning(bulk_conn->bulk_worker->scheduler);
}

static void send_pull(const struct pull *pull, unsigned flags, uint8_t *body, size_t size)
{
    const struct bulk_read *read = pull->read;

    flags |= (read->map_size ? PULL_TO_MAP : 0) | (pull->takes_frames ? PULL_TAKES_FRAMES : 0) |
             (pull->asked_at && !pull->bulk_conn->picker.prefers_lane ? PULL_PREFERS_FRAMES : 0);
    shunt_store64(body, read->position + pull->offset);
    shunt_store64(body + sizeof(uint64_t), pull->size);
    bulk_conn_send(pull->bulk_conn,
                   (struct frame_header){FRAME_PULL, .code = (uint16_t)flags, .slot = pull->id,
                                         .arg = read->rx->loan_id},
                   body, size);
}

/*
 * Whether it asks for all that a grant made ahead would cover. A forwarded read goes on after its
 * call's REPLY, which tells the sender that such a grant is no longer read.
 */
static bool fits_grant_ahead(const struct pull *pull)
{
    const struct bulk_read *read = pull->read;
    const shunt_bulk_ops *ops = pull->bulk_conn->lanes[WAY_LANE].ops;

    return (pull->wished_ways & 1U << WAY_LANE) && ops->grants_ahead && !read->map_size &&
           !read->is_forwarded && !read->rx->has_begun && read->position + pull->offset == 0 &&
           pull->size >= min_size(read->rx->size, ops->piece_size);
}

/* Takes the grant that was made ahead. If that is yet to come, the PULL crosses it. */
static void ask_for_start(struct pull *pull, uint8_t *body, size_t size)
{
    struct bulk_conn *bulk_conn = pull->bulk_conn;
    shunt_device device = pull->window.span.allocation.device;
    uint32_t id = PULL_ID_AHEAD | pull->read->rx->loan_id;
    struct early_grant *early = NULL;

    if (bulk_conn->has_standing_wish && bulk_conn->wished_for == device &&
        !pull_find(bulk_conn, id)) {
        pull->id = id;
        early = early_grant_take(bulk_conn, id);
    }
    pull->read->rx->has_begun = true;
    bulk_conn->has_standing_wish = true;
    bulk_conn->wished_for = device;
    if (early)
        rx_proto_on_grant(bulk_conn, &early->frame); /* one that makes no sense is just not used */
    else
        send_pull(pull, PULL_WISH_STANDS, body, size);
    free(early);
}

static struct pull *pull_new(struct bulk_conn *bulk_conn, struct bulk_read *read)
{
    struct pull *pull = malloc(sizeof *pull);

    if (!pull)
        return NULL;
    memset(pull, 0, offsetof(struct pull, window));
    pull->bulk_conn = bulk_conn;
    pull->read = read;
    pull->id = bulk_conn->last_pull = (bulk_conn->last_pull + 1) & ~PULL_ID_AHEAD;
    pull->offset = read->gaps.first.offset;
    pull->size = min_size(read->gaps.first.size, read->piece_size ? read->piece_size : SIZE_MAX);
    pull->retries = read->retries;
    list_append(&bulk_conn->pulls, &pull->link);
    bulk_conn->pull_count++;
    read->pull_count++;
    read->asking_count++;
    return pull;
}

static void ask(struct bulk_conn *bulk_conn, struct bulk_read *read)
{
    struct pull *pull = pull_new(bulk_conn, read);
    uint8_t body[BULK_BODY_MAX];
    size_t head = 2 * sizeof(uint64_t), size = 0;
    shunt_status status = pull ? aim(pull, body + head, &size) : error_no_memory();

    if (!pull || status != SHUNT_OK) {
        bulk_read_end(read, status);
        return;
    }
    read->is_staging = pull->staging != NULL;
    pull->asked_at = is_timed(pull) ? shunt_now() : 0;
    if (pull->asked_at && bulk_conn->picker.prefers_lane)
        pull->size = min_size(pull->size, TIMED_PIECE_MAX);
    gaps_take(&read->gaps, pull->size);
    connection_watch_for_stall(bulk_conn->connection);
    pulls_carry_on(read);
    if (fits_grant_ahead(pull))
        ask_for_start(pull, body, head + size);
    else
        send_pull(pull, 0, body, head + size);
}

/* 0 if pulls should not overlap. Those that the way_picker times must not. */
static uint64_t most_granted(const struct pull *pull)
{
    if (pull->path.staged_by_sender)
        return STAGING_SIZE;
    if (pull->asked_at || pull->read->map_size)
        return 0;
    return pull->way == WAY_FRAMES ? FRAMED_PIECE_MAX
                                   : pull->bulk_conn->lanes[pull->way].ops->piece_size;
}

/* A sender's pages may make its pieces smaller. What each leaves over would cost a round trip. */
void pull_note_grant(const struct pull *pull, uint64_t size)
{
    struct bulk_read *read = pull->read;
    uint64_t most = most_granted(pull), next = read->piece_size ? read->piece_size : most;

    if (size < pull->size) {
        next = size > read->piece_size / 2 ? size : read->piece_size / 2;
        read->whole_grants = 0;
    } else if (size == next && ++read->whole_grants % WHOLE_GRANTS_TO_GROW == 0) {
        next *= 2;
    }
    read->piece_size = min_size(next > PIECE_SIZE_MIN ? next : PIECE_SIZE_MIN, most);
    read->is_staged_by_sender = pull->path.staged_by_sender;
    read->is_framed = pull->way == WAY_FRAMES;
}

static bool may_ask(const struct bulk_read *read)
{
    unsigned most = read->is_staging || read->is_staged_by_sender ? STAGED_PULLS_PER_READ
                    : read->is_framed || !read->piece_size        ? PULLS_PER_READ
                                                                  : OVERLAPPED_PULLS_MAX;

    if (read->piece_size && read->bulk_conn->pull_count < OVERLAPPED_PULLS_MAX)
        return read->pull_count < most;
    return read->asking_count == 0 && read->pull_count < min_size(most, PULLS_PER_READ);
}

void pulls_carry_on(struct bulk_read *read)
{
    struct bulk_conn *bulk_conn = read->bulk_conn;

    if (read->gaps.count == 0) {
        if (read->pull_count == 0)
            bulk_read_end(read, SHUNT_OK);
    } else if (!list_linked(&read->turn) && may_ask(read)) {
        list_append(&bulk_conn->wanting, &read->turn);
        scheduler_defer(bulk_conn->bulk_worker->scheduler, &bulk_conn->advance);
    }
}

void rx_proto_run_advance(struct task *task)
{
    struct bulk_conn *bulk_conn = container_of(task, struct bulk_conn, advance);

    for (struct list *link;
         bulk_conn->pull_count < SHUNT_PIECES_MAX && (link = list_pop(&bulk_conn->wanting));)
        ask(bulk_conn, container_of(link, struct bulk_read, turn));
}

void rx_proto_begin(struct bulk_read *read)
{
    read->bulk_conn = read->rx->bulk_conn;
    read->began_in = read->bulk_conn->connection->stall.period;
    gaps_add(&read->gaps, 0, bulk_read_size(read));
    pulls_carry_on(read);
}
