/* What the sender says of a pull, and finishing its piece. */
#include "base/error.h"
#include "base/text.h"
#include "bulk/pulls/pull.h"

enum {
    RETRIES_MAX = 8
};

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
    pull_free(pull);
    pulls_carry_on(read);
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

/* Only this piece is asked for again. If the sender has taken its memory back, it will say so. */
static void retry(struct pull *pull, shunt_status status)
{
    struct bulk_read *read = pull->read;

    if (status != SHUNT_ABORTED ||
        (pull->retries >= read->retries && ++read->retries > RETRIES_MAX)) {
        bulk_conn_report_fallback(pull->bulk_conn, pull->way, status);
        if (pull->way == WAY_LANE && !pull->takes_frames)
            read->staged_until = bulk_read_size(read);
        else
            read->failed_ways |= 1U << pull->way;
    }
    pull->phase = PULL_CONFIRMING;
    pull_send_done(pull, DONE_UNFINISHED);
    pull_ask_again(pull);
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
    pull_send_done(pull, fetch->needs_confirming ? DONE_WANTS_VERDICT : 0);
    if (!fetch->needs_confirming)
        on_arrived(pull);
}

/* ---- What the sender says ---- */

static void fetch(struct pull *pull, const uint8_t *ticket, size_t size)
{
    const struct bulk_lane *lane = &pull->bulk_conn->lanes[pull->way];

    pull->fetch = (shunt_fetch){.into = pull->window.span,
                                .allocations = pull->window.allocations,
                                .way = lane->name,
                                .done = on_fetched};

    shunt_status status = lane->ops->fetch(lane->lane, &pull->fetch, ticket, size);
    if (status != SHUNT_OK) {
        retry(pull, status);
        return;
    }
    pulls_carry_on(pull->read);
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
        pull_send_done(pull, 0);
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

static void take_grant(struct pull *pull, const struct inbound *grant, uint64_t size)
{
    struct bulk_read *read = pull->read;
    const uint8_t *ticket = grant->body + sizeof size;
    size_t ticket_size = grant->size - sizeof size;

    pull->way = grant->header.code;
    pull->path =
        (shunt_bulk_path){"frames", .staged_by_sender = grant->header.arg & GRANT_IS_STAGED};
    pull_note_grant(pull, size);
    if (!pull_shorten(pull, size))
        return;
    pull->phase = pull->way == WAY_FRAMES || read->map_size ? PULL_FRAMED : PULL_FETCHING;
    read->asking_count--;
    if (read->map_size) {
        map(pull, ticket, ticket_size);
        return;
    }
    window_shorten(&pull->window, size);
    if (pull->way == WAY_FRAMES)
        pulls_carry_on(read);
    else
        fetch(pull, ticket, ticket_size);
}

/* A frame for a pull that is gone has crossed its DONE. */
bool rx_proto_on_grant(struct bulk_conn *bulk_conn, const struct inbound *grant)
{
    struct pull *pull = pull_find(bulk_conn, grant->header.slot);
    uint64_t size = grant->size >= sizeof size ? shunt_load64(grant->body) : 0;
    bool is_ahead = grant->header.arg & GRANT_IS_AHEAD;

    if (!pull)
        return !is_ahead || early_grant_keep(bulk_conn, grant);
    if (!is_possible(pull, grant->header.code, size) ||
        grant->size > sizeof size + SHUNT_TICKET_MAX) {
        if (!is_ahead || pull->phase != PULL_ASKING)
            return false;
        pull_send_done(pull, DONE_UNFINISHED);
        pull_ask_again(pull);
    } else if (grant->header.code == WAY_NONE) {
        if (pull->read->staged_until < pull->offset + size)
            pull->read->staged_until = pull->offset + size;
        pull_ask_again(pull);
    } else {
        take_grant(pull, grant, size);
    }
    return true;
}

bool rx_proto_on_verdict(struct bulk_conn *bulk_conn, const struct inbound *verdict)
{
    struct pull *pull = pull_find(bulk_conn, verdict->header.slot);
    unsigned code = verdict->header.code;
    char text[BULK_TEXT_MAX];

    if (!pull)
        free(early_grant_take(bulk_conn, verdict->header.slot));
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
    const struct pull *pull = pull_find(bulk_conn, id);

    if (!pull || pull->phase != PULL_FRAMED)
        return NULL;
    *size = min_size(*size, pull->window.span.segments->size);
    return (void *)pull->window.span.segments->data;
}

void rx_proto_placed(struct bulk_conn *bulk_conn, uint32_t id, size_t size)
{
    struct pull *pull = pull_find(bulk_conn, id);

    if (!pull || pull->phase != PULL_FRAMED)
        return;
    bulk_conn->connection->stall.bulk_bytes += size;
    window_advance(&pull->window, size);
    if (pull->window.span.size > 0)
        return;
    pull_send_done(pull, 0);
    on_arrived(pull);
}
