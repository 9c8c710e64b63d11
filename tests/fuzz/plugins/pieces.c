/*
 * A piece goes as the runtime would have it go: a wish, a ticket, and the word that it is over.
 * Plain memory is freed as soon as the table allows, so that ASan sees a device's late access.
 */
#include <shunt/shunt.h>

#include "base/list.h"
#include "fuzz/plugins/plugin_rig.h"

enum grant_state {
    GRANT_NONE,
    GRANT_WAITING,
    GRANT_GIVEN,
    GRANT_RETIRING,
};

static struct piece {
    size_t size; /* 0 until it is first read */
    enum side receiver;
    unsigned source_shape, sink_shape;
    enum grant_state grant_state;
    bool is_fetching, was_revoked, has_arrived;
    struct buffer source, sink;
    shunt_grant grant;
    shunt_fetch fetch;
} pieces[PIECES];

static unsigned index_of(const struct piece *piece)
{
    return (unsigned)(piece - pieces);
}

static bool is_mapped(const struct piece *piece)
{
    return piece->sink_shape & SHAPE_OTHERWISE;
}

static shunt_span span_of(struct buffer *buffer, size_t size)
{
    for (size_t i = 0; i < buffer->span.count; i++)
        buffer->allocation_of[i] = &buffer->allocations[i];
    return (shunt_span){buffer->segments, buffer->span.count, size, buffer->allocations[0]};
}

/* What a piece holds. It has no zero and no SECRET_BYTE, and shows bytes that are out of place. */
static const uint8_t *content_of(const struct piece *piece)
{
    static uint8_t pattern[BUFFER_SIZE_MAX + PIECES];

    if (!pattern[0])
        for (size_t i = 0; i < sizeof pattern; i++)
            pattern[i] = (uint8_t)(1 + i % 199);
    return pattern + index_of(piece);
}

static const uint8_t *filled_with(uint8_t byte, size_t size)
{
    static uint8_t bytes[BUFFER_SIZE_MAX];

    return memset(bytes, byte, size);
}

static void fill(const struct buffer *buffer, const uint8_t *bytes)
{
    for (size_t i = 0; i < buffer->span.count; bytes += buffer->segments[i++].size)
        memory_copy((void *)buffer->segments[i].data, bytes, buffer->segments[i].size);
}

static void free_buffer(struct buffer *buffer)
{
    free(buffer->block);
    buffer->block = NULL;
}

static void note_failure(const struct piece *piece, shunt_status status)
{
    require_harmless(shunt_last_error());
    if (getenv("FUZZ_VERBOSE"))
        fprintf(stderr, "piece %u: %d %s\n", index_of(piece), status, shunt_last_error());
}

/* ---- The sender ---- */

static deliver_fn take_ticket;

static void *sender_of(const struct piece *piece)
{
    return end_bulk_lane(!piece->receiver);
}

static void take_source_back(struct piece *piece)
{
    fill(&piece->source, filled_with(SECRET_BYTE, piece->size));
    free_buffer(&piece->source);
}

static void revoke(shunt_grant *grant)
{
    struct piece *piece = container_of(grant, struct piece, grant);

    REQUIRE(piece->grant_state != GRANT_NONE);
    piece->grant_state = GRANT_NONE;
    shunt_plugin.bulk->revoke(sender_of(piece), grant);
    take_source_back(piece);
}

/* The packet begins with the size that the ticket covers. */
static void give_ticket(shunt_grant *grant, shunt_status status, const uint8_t *ticket, size_t size)
{
    struct piece *piece = container_of(grant, struct piece, grant);
    uint8_t bytes[sizeof grant->size + SHUNT_TICKET_MAX];

    REQUIRE(piece->grant_state == GRANT_WAITING);
    piece->grant_state = status == SHUNT_OK ? GRANT_GIVEN : GRANT_NONE;
    if (status != SHUNT_OK) {
        note_failure(piece, status);
        take_source_back(piece);
        return;
    }
    REQUIRE(grant->size > 0 && grant->size <= piece->size && size <= SHUNT_TICKET_MAX);
    memcpy(mempcpy(bytes, &grant->size, sizeof grant->size), ticket, size);
    packet_send(take_ticket, index_of(piece), (shunt_bytes){bytes, sizeof grant->size + size},
                sizeof bytes, -1);
}

static void take_wish(uint64_t index, shunt_bytes wish, int fd)
{
    struct piece *piece = &pieces[index];
    uint8_t ticket[SHUNT_TICKET_MAX];
    size_t size = 0;

    (void)fd;
    if (!piece->size || piece->grant_state != GRANT_NONE || !sender_of(piece))
        return;
    memory_make_source(&piece->source, piece->source_shape, index_of(piece));
    fill(&piece->source, content_of(piece));
    piece->grant = (shunt_grant){span_of(&piece->source, piece->size),
                                 .to_map = is_mapped(piece),
                                 .is_ahead = shunt_plugin.bulk->grants_ahead &&
                                             piece->source_shape & SHAPE_OTHERWISE,
                                 .granted = give_ticket,
                                 .retired = revoke,
                                 .allocations = piece->source.allocation_of};

    shunt_status status = shunt_plugin.bulk->grant(sender_of(piece), &piece->grant, wish.data,
                                                   wish.size, ticket, &size);
    piece->grant_state = GRANT_WAITING;
    REQUIRE(status != SHUNT_WOULD_BLOCK || !is_mapped(piece));
    if (status != SHUNT_WOULD_BLOCK)
        give_ticket(&piece->grant, status, ticket, size);
}

static void take_release(uint64_t index, shunt_bytes bytes, int fd)
{
    struct piece *piece = &pieces[index];

    (void)fd;
    if (piece->grant_state == GRANT_NONE || piece->grant_state == GRANT_RETIRING)
        return;
    piece->grant.was_fetched = take_byte(&bytes);
    if (shunt_plugin.bulk->retire && shunt_plugin.bulk->retire(sender_of(piece), &piece->grant))
        piece->grant_state = GRANT_RETIRING;
    else
        revoke(&piece->grant);
}

void piece_revoke(unsigned index)
{
    pieces[index].was_revoked = true;
    if (pieces[index].grant_state != GRANT_NONE)
        revoke(&pieces[index].grant);
}

/* ---- The receiver ---- */

static void check_bytes(const struct piece *piece, const shunt_span *got, bool has_succeeded)
{
    static uint8_t bytes[BUFFER_SIZE_MAX];
    bool is_sure = plugin_rig_is_honest && !(piece->was_revoked && piece->fetch.needs_confirming);

    for (size_t i = 0, at = 0; i < got->count; at += got->segments[i++].size)
        memory_copy(bytes + at, got->segments[i].data, got->segments[i].size);
    REQUIRE(side_shares(!piece->receiver) || !memchr(bytes, SECRET_BYTE, got->size));
    REQUIRE(!has_succeeded || !is_sure || memcmp(bytes, content_of(piece), got->size) == 0);
}

static void release(struct piece *piece, shunt_status status)
{
    piece->has_arrived = status == SHUNT_OK;
    if (status != SHUNT_OK && status != SHUNT_CANCELLED)
        note_failure(piece, status);
    packet_send(take_release, index_of(piece), shunt_bytes_of(&piece->has_arrived, 1), 1, -1);
}

static void end_fetch(shunt_fetch *fetch, shunt_status status)
{
    struct piece *piece = container_of(fetch, struct piece, fetch);

    REQUIRE(piece->is_fetching);
    piece->is_fetching = false;
    check_bytes(piece, &fetch->into, status == SHUNT_OK);
    free_buffer(&piece->sink);
    release(piece, status);
}

static void start_fetch(struct piece *piece, void *lane, shunt_bytes ticket, size_t size)
{
    memory_make_sink(&piece->sink, piece->sink_shape, size, index_of(piece));
    fill(&piece->sink, filled_with(0, size));
    piece->fetch = (shunt_fetch){span_of(&piece->sink, size), .done = end_fetch,
                                 .allocations = piece->sink.allocation_of};

    shunt_status status = shunt_plugin.bulk->fetch(lane, &piece->fetch, ticket.data, ticket.size);
    piece->is_fetching = true;
    if (status != SHUNT_OK)
        end_fetch(&piece->fetch, status);
}

static void map(struct piece *piece, void *lane, shunt_bytes ticket, size_t size)
{
    shunt_segment view = {.size = size};
    const char *way;
    void *mapping;
    shunt_status status =
        shunt_plugin.bulk->map(lane, ticket.data, ticket.size, size, &view.data, &way, &mapping);

    if (status == SHUNT_OK) {
        REQUIRE(side_shares(piece->receiver)); /* a view outlasts its grant */
        piece->fetch.needs_confirming = true;
        check_bytes(piece, &(shunt_span){&view, 1, .size = size}, true);
        shunt_plugin.bulk->unmap(mapping);
    }
    release(piece, status);
}

static void take_ticket(uint64_t index, shunt_bytes ticket, int fd)
{
    struct piece *piece = &pieces[index];
    uint64_t size = take_number(&ticket, sizeof size);
    void *lane = end_bulk_lane(piece->receiver);

    (void)fd;
    if (lane && !piece->is_fetching && size > 0 && size <= piece->size)
        (is_mapped(piece) ? map : start_fetch)(piece, lane, ticket, size);
}

void piece_read(enum side receiver, unsigned index, unsigned source_shape, unsigned sink_shape)
{
    struct piece *piece = &pieces[index];
    uint8_t wish[SHUNT_WISH_MAX];
    size_t wish_size = 0;

    if (piece->is_fetching || piece->grant_state != GRANT_NONE || !end_bulk_lane(receiver))
        return;
    plugin_rig_is_honest &= !piece->size || piece->has_arrived; /* or old packets may still come */
    piece->size = shape_size(source_shape);
    piece->receiver = receiver;
    piece->sink_shape = shunt_plugin.bulk->map ? sink_shape : sink_shape % SHAPE_OTHERWISE;
    piece->source_shape = is_mapped(piece) ? source_shape % 32 : source_shape;
    piece->was_revoked = piece->has_arrived = false;
    memory_make_sink(&piece->sink, sink_shape, piece->size, index);

    shunt_span into = span_of(&piece->sink, piece->size);
    shunt_status status = shunt_plugin.bulk->wish(
        end_bulk_lane(receiver), is_mapped(piece) ? NULL : &into, wish, &wish_size);
    free_buffer(&piece->sink);
    if (status == SHUNT_OK)
        packet_send(take_wish, index, (shunt_bytes){wish, wish_size}, sizeof wish, -1);
    else
        note_failure(piece, status);
}

void piece_cancel(unsigned index)
{
    struct piece *piece = &pieces[index];

    if (!piece->is_fetching)
        return;
    shunt_plugin.bulk->cancel(end_bulk_lane(piece->receiver), &piece->fetch);
    end_fetch(&piece->fetch, SHUNT_CANCELLED);
}

bool piece_has_arrived(unsigned index)
{
    return pieces[index].has_arrived;
}

void pieces_abandon(enum side side)
{
    for (unsigned i = 0; i < PIECES; i++) {
        if (pieces[i].receiver != side) {
            piece_revoke(i);
            continue;
        }
        piece_cancel(i);
        pieces[i].size = pieces[i].grant_state == GRANT_NONE ? 0 : pieces[i].size;
    }
}

void pieces_clear(void)
{
    for (struct piece *piece = pieces; piece < pieces + PIECES; piece++) {
        piece->size = 0;
        piece->has_arrived = false;
    }
}
