/*
 * The receiver's half of a bulk_conn. A read asks for all that it lacks, and is granted some of
 * that. It asks for the rest while it fetches, so pieces overlap.
 */
#include "base/error.h"
#include "base/text.h"
#include "bulk/bulk_read.h"
#include "process/log.h"

enum {
    PULLS_PER_READ = 8,
    STAGED_PULLS_PER_READ = 4,
    RETRIES_MAX = 8,
};

enum pull_phase {
    PULL_ASKING,
    PULL_FRAMED,
    PULL_FETCHING,
    PULL_CONFIRMING, /* the sender has been told that it is done */
    PULL_UNLOADING,  /* from its staging buffer; likewise */
};

struct pull {
    struct list link;
    struct bulk_conn *bulk_conn;
    struct bulk_read *read;
    uint32_t id;
    enum pull_phase phase;
    uint64_t offset, size; /* in the read */
    unsigned wished_ways;  /* a bit each */
    bool takes_frames;
    shunt_time asked_at; /* 0 unless it is timed for the way_picker */
    enum way way;
    shunt_bulk_path path;
    struct block *staging;
    shunt_fetch fetch;
    struct device_job unload;
    struct window window; /* where the bytes go; of frames, the rest. It is not zeroed. */
};

static struct pull *pull_at(struct list *link)
{
    return container_of(link, struct pull, link);
}

static struct pull *find_pull(const struct bulk_conn *bulk_conn, uint32_t id)
{
    list_for_each (link, &bulk_conn->pulls)
        if (pull_at(link)->id == id)
            return pull_at(link);
    return NULL;
}

static void send_done(const struct pull *pull, bool wants_verdict)
{
    bulk_conn_send(pull->bulk_conn,
                   (struct frame_header){FRAME_DONE, .code = wants_verdict, .slot = pull->id}, NULL,
                   0);
}

/* ---- Ending ---- */

static void free_pull(struct pull *pull)
{
    struct bulk_conn *bulk_conn = pull->bulk_conn;

    pool_give(&bulk_conn->bulk_worker->pool, pull->staging);
    list_remove(&pull->link);
    pull->read->pull_count--;
    bulk_conn->pull_count--;
    if (!list_empty(&bulk_conn->wanting) && bulk_conn->connection)
        scheduler_defer(bulk_conn->bulk_worker->scheduler, &bulk_conn->advance);
    free(pull);
}

static void cancel_pull(struct pull *pull)
{
    if (pull->phase == PULL_FETCHING) {
        const struct bulk_lane *lane = &pull->bulk_conn->lanes[pull->way];

        lane->ops->cancel(lane->lane, &pull->fetch);
    }
    device_job_cancel(&pull->unload);
    if (pull->phase < PULL_CONFIRMING)
        send_done(pull, false);
    free_pull(pull);
}

uint64_t rx_proto_abandon(struct bulk_read *read)
{
    uint64_t first = read->next;

    list_remove(&read->turn);
    read->is_asking = false;
    if (read->pull_count == 0)
        return first;
    list_for_each (link, &read->bulk_conn->pulls) {
        if (pull_at(link)->read == read) {
            first = min_size(first, pull_at(link)->offset);
            cancel_pull(pull_at(link));
        }
    }
    return first;
}

static bool has_stalled(const struct bulk_conn *bulk_conn)
{
    const struct stall_watch *stall = &bulk_conn->connection->stall;

    list_for_each (link, &bulk_conn->pulls)
        if (pull_at(link)->read->began_in != stall->period)
            return stall_is_trickle(stall, stall->bulk_bytes);
    return false;
}

void rx_proto_fail_if_stalled(struct bulk_conn *bulk_conn)
{
    static const char why[] =
        "it stalled: it has sent its bulk at under 16 KiB a second for as long as "
        "SHUNT_STALL_TIMEOUT allows; it may not be progressing its worker";

    if (!has_stalled(bulk_conn))
        return;
    log_line(warning_level(bulk_conn->bulk_worker->scheduler), "gave up on bulk from %s: %s",
             bulk_conn->connection->params.peer, why);
    while (!list_empty(&bulk_conn->pulls))
        bulk_read_end(
            pull_at(bulk_conn->pulls.next)->read,
            shunt_error(SHUNT_UNAVAILABLE, "cannot read the bulk from its sender: %s", why));
}

/* ---- Asking ---- */

/* Appends a lane's wish, if it has one. */
static size_t add_wish(struct pull *pull, enum way way, uint8_t *out)
{
    const struct bulk_read *read = pull->read;
    struct bulk_lane *lane =
        read->failed_ways & 1U << way ? NULL : bulk_conn_lane(pull->bulk_conn, way);
    size_t size = 0;

    if (!lane || (read->map_size && !lane->ops->map))
        return 0;

    shunt_status status = lane->ops->wish(lane->lane, read->map_size ? NULL : &pull->window.span,
                                          out + sizeof(uint32_t), &size);
    if (status != SHUNT_OK) {
        bulk_conn_report_fallback(pull->bulk_conn, way, status);
        return 0;
    }
    if (!read->map_size)
        bulk_worker_show(pull->bulk_conn->bulk_worker, &pull->window.span.allocation);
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

static void send_pull(const struct pull *pull, uint8_t *body, size_t size)
{
    const struct bulk_read *read = pull->read;
    bool prefers_frames = pull->asked_at && !pull->bulk_conn->picker.prefers_lane;
    struct frame_header header = {FRAME_PULL, .slot = pull->id, .arg = read->rx->loan_id,
                                  .code = (read->map_size ? PULL_TO_MAP : 0) |
                                          (pull->takes_frames ? PULL_TAKES_FRAMES : 0) |
                                          (prefers_frames ? PULL_PREFERS_FRAMES : 0)};

    shunt_store64(body, read->position + pull->offset);
    shunt_store64(body + sizeof(uint64_t), pull->size);
    bulk_conn_send(pull->bulk_conn, header, body, size);
    connection_watch_for_stall(pull->bulk_conn->connection);
}

static void ask(struct bulk_conn *bulk_conn, struct bulk_read *read)
{
    struct pull *pull = malloc(sizeof *pull);
    uint8_t body[BULK_BODY_MAX];
    size_t head = 2 * sizeof(uint64_t), size = 0;

    if (!pull) {
        bulk_read_end(read, error_no_memory());
        return;
    }
    memset(pull, 0, offsetof(struct pull, window));
    pull->bulk_conn = bulk_conn;
    pull->read = read;
    pull->id = ++bulk_conn->last_pull;
    pull->offset = read->next;
    pull->size = bulk_read_size(read) - read->next;
    list_append(&bulk_conn->pulls, &pull->link);
    bulk_conn->pull_count++;
    read->pull_count++;
    read->is_asking = true;

    shunt_status status = aim(pull, body + head, &size);
    read->is_staging = pull->staging != NULL;
    pull->asked_at = is_timed(pull) ? shunt_now() : 0;
    if (pull->asked_at && bulk_conn->picker.prefers_lane)
        pull->size = min_size(pull->size, TIMED_PIECE_MAX);
    if (status == SHUNT_OK)
        send_pull(pull, body, head + size);
    else
        bulk_read_end(read, status);
}

/* Ends the read if it is whole, or has it ask again when its turn comes. */
static void carry_on(struct bulk_read *read)
{
    struct bulk_conn *bulk_conn = read->bulk_conn;

    if (read->next == bulk_read_size(read)) {
        if (read->pull_count == 0)
            bulk_read_end(read, SHUNT_OK);
    } else if (!read->is_asking && !list_linked(&read->turn) &&
               read->pull_count < (read->is_staging ? STAGED_PULLS_PER_READ : PULLS_PER_READ)) {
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
    carry_on(read);
}

/* ---- Finishing a piece ---- */

static enum way_sample sample_of(const struct pull *pull)
{
    list_for_each (link, &pull->bulk_conn->pulls)
        if (pull_at(link)->phase != PULL_ASKING && pull_at(link)->way != pull->way)
            return SAMPLE_MIXED;
    return pull->way == WAY_FRAMES ? SAMPLE_FRAMES : SAMPLE_LANE;
}

static void complete(struct pull *pull)
{
    struct bulk_read *read = pull->read;

    pull->path.staged_by_receiver = pull->staging != NULL;
    read->rx->path = pull->path;
    read->retries = 0;
    if (pull->way != WAY_FRAMES) /* those were counted as they came */
        pull->bulk_conn->connection->stall.bulk_bytes += pull->size;
    if (pull->asked_at)
        way_picker_note_piece(&pull->bulk_conn->picker, sample_of(pull), pull->size, pull->asked_at,
                              shunt_now());
    bulk_conn_report_way(pull->bulk_conn, pull->path.way,
                         pull->path.staged_by_sender || pull->staging);
    free_pull(pull);
    carry_on(read);
}

static void on_unloaded(struct device_job *job, shunt_status status)
{
    struct pull *pull = container_of(job, struct pull, unload);

    if (status == SHUNT_OK)
        complete(pull);
    else
        bulk_read_end(pull->read, status);
}

/* The bytes are good, and the sender has been told. */
static void on_arrived(struct pull *pull)
{
    pull->phase = PULL_UNLOADING;
    if (!pull->staging) {
        complete(pull);
        return;
    }
    layout_view(&pull->read->into, pull->offset, pull->size, &pull->window);
    pull->unload.done = on_unloaded;

    shunt_status status = device_job_copy(pull->bulk_conn->bulk_worker, &pull->unload,
                                          &pull->window.span, pull->staging->allocation.base, true);
    if (status != SHUNT_OK)
        bulk_read_end(pull->read, status);
}

/* Starts over from the first gap. If the sender has taken its memory back, it will say so. */
static void retry(struct pull *pull, shunt_status status)
{
    struct bulk_read *read = pull->read;

    if (status != SHUNT_ABORTED || ++read->retries > RETRIES_MAX) {
        bulk_conn_report_fallback(pull->bulk_conn, pull->way, status);
        if (pull->way == WAY_LANE && !pull->takes_frames)
            read->staged_until = bulk_read_size(read);
        else
            read->failed_ways |= 1U << pull->way;
    }
    pull->phase = PULL_ASKING;
    read->next = rx_proto_abandon(read);
    carry_on(read);
}

static void on_fetched(shunt_fetch *fetch, shunt_status status)
{
    struct pull *pull = container_of(fetch, struct pull, fetch);

    if (status != SHUNT_OK) {
        retry(pull, status);
        return;
    }
    pull->path.way = fetch->way;
    pull->phase = PULL_CONFIRMING;
    send_done(pull, fetch->needs_confirming);
    if (!fetch->needs_confirming)
        on_arrived(pull);
}

/* ---- What the sender says ---- */

static void fetch(struct pull *pull, const uint8_t *ticket, size_t size)
{
    const struct bulk_lane *lane = &pull->bulk_conn->lanes[pull->way];

    pull->fetch = (shunt_fetch){.into = pull->window.span, .way = lane->name, .done = on_fetched};

    shunt_status status = lane->ops->fetch(lane->lane, &pull->fetch, ticket, size);
    if (status != SHUNT_OK) {
        retry(pull, status);
        return;
    }
    pull->phase = PULL_FETCHING;
    carry_on(pull->read);
}

static void map(struct pull *pull, const uint8_t *ticket, size_t size)
{
    const struct bulk_lane *lane = &pull->bulk_conn->lanes[pull->way];
    struct bulk_read *read = pull->read;
    struct mapping *mapping = malloc(sizeof *mapping);

    if (!mapping) {
        bulk_read_end(read, error_no_memory());
    } else if (lane->ops->map(lane->lane, ticket, size, pull->size, &read->view, &pull->path.way,
                              &mapping->handle) != SHUNT_OK) {
        free(mapping);
        bulk_read_end(read, shunt_error(SHUNT_FAILED_PRECONDITION, "cannot map the bulk: %s",
                                        shunt_last_error()));
    } else {
        mapping->unmap = lane->ops->unmap;
        mapping->next = read->rx->mappings;
        read->rx->mappings = mapping;
        send_done(pull, false);
        complete(pull);
    }
}

static bool is_possible(const struct pull *pull, unsigned way, uint64_t size)
{
    if (pull->phase != PULL_ASKING || size == 0 || size > pull->size)
        return false;
    if (way == WAY_NONE)
        return !pull->takes_frames && !pull->read->map_size;
    if (way == WAY_FRAMES)
        return pull->takes_frames;
    return way < WAY_COUNT && (pull->wished_ways & 1U << way) && size >= pull->read->map_size;
}

/* A frame for a pull that is gone has crossed its DONE. */
bool rx_proto_on_grant(struct bulk_conn *bulk_conn, const struct inbound *grant)
{
    struct pull *pull = find_pull(bulk_conn, grant->header.slot);
    uint64_t size = grant->size >= sizeof size ? shunt_load64(grant->body) : 0;

    if (!pull)
        return true;
    if (!is_possible(pull, grant->header.code, size) ||
        grant->size > sizeof size + SHUNT_TICKET_MAX)
        return false;

    struct bulk_read *read = pull->read;
    read->is_asking = false;
    pull->way = grant->header.code;
    if (pull->way == WAY_NONE) {
        read->staged_until = pull->offset + size;
        free_pull(pull);
        carry_on(read);
        return true;
    }
    read->next = pull->offset + size;
    pull->size = size;
    pull->path =
        (shunt_bulk_path){"frames", .staged_by_sender = grant->header.arg & GRANT_IS_STAGED};
    if (read->map_size) {
        map(pull, grant->body + sizeof size, grant->size - sizeof size);
        return true;
    }
    window_shorten(&pull->window, size);
    if (pull->way != WAY_FRAMES) {
        fetch(pull, grant->body + sizeof size, grant->size - sizeof size);
        return true;
    }
    pull->phase = PULL_FRAMED;
    carry_on(read);
    return true;
}

bool rx_proto_on_verdict(struct bulk_conn *bulk_conn, const struct inbound *verdict)
{
    struct pull *pull = find_pull(bulk_conn, verdict->header.slot);
    unsigned code = verdict->header.code;
    char text[BULK_TEXT_MAX];

    if (!pull || pull->phase == PULL_UNLOADING)
        return true;
    if (code == SHUNT_OK && pull->phase != PULL_CONFIRMING)
        return false;
    if (code == SHUNT_OK) {
        on_arrived(pull);
        return true;
    }
    text_escape(text, sizeof text, verdict->body, verdict->size);
    bulk_read_end(pull->read, shunt_error(code <= SHUNT_UNAUTHENTICATED ? code : SHUNT_UNKNOWN,
                                          "cannot %s the bulk from its sender: %s",
                                          pull->read->map_size ? "map" : "read", text));
    return true;
}

void *rx_proto_place(struct bulk_conn *bulk_conn, uint32_t id, size_t *size)
{
    const struct pull *pull = find_pull(bulk_conn, id);

    if (!pull || pull->phase != PULL_FRAMED)
        return NULL;
    *size = min_size(*size, pull->window.span.segments->size);
    return (void *)pull->window.span.segments->data;
}

void rx_proto_placed(struct bulk_conn *bulk_conn, uint32_t id, size_t size)
{
    struct pull *pull = find_pull(bulk_conn, id);

    if (!pull || pull->phase != PULL_FRAMED)
        return;
    bulk_conn->connection->stall.bulk_bytes += size;
    window_advance(&pull->window, size);
    if (pull->window.span.size > 0)
        return;
    send_done(pull, false);
    on_arrived(pull);
}
