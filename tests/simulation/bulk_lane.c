/* A bulk lane that copies bit by bit from the sender's memory, and may decline or fail anything. */
#include "simulation/buffers.h"
#include "simulation/lanes.h"

enum {
    GARBAGE = 0xee,
    PIECE_SIZE = 3000,
    RETIRED_MAX = 4096,
};

struct end {
    struct node *node;
    unsigned pieces;
};

/* In a grant's or a fetch's `transport_state`. A ticket is a serial. */
struct piece {
    struct list link;
    struct list work; /* in its node's `fetches` */
    struct end *end;
    uint64_t serial, copied;
    enum {
        FETCHING,
        GRANTING,
        RETIRING
    } task;
};

_Static_assert(sizeof(struct piece) <= sizeof((shunt_grant *)0)->transport_state, "it fits");

static struct list grants = {&grants, &grants};
static uint64_t last_serial;
static uint64_t
    retired[RETIRED_MAX]; /* by serial; as with a lasting key, these can still be read */

static bool fails(void)
{
    return fault_fires(world.profile.bulk_lane_fails, 16);
}

static shunt_status make_up_failure(void)
{
    static const shunt_status statuses[] = {SHUNT_ABORTED, SHUNT_UNAVAILABLE, SHUNT_UNIMPLEMENTED};

    return shunt_error(statuses[roll(COUNT_OF(statuses))], "the fake lane would not");
}

static void begin_piece(void *state, struct end *end, uint64_t serial, bool is_grant)
{
    struct piece *piece = state;

    *piece = (struct piece){.end = end, .serial = serial, .task = is_grant ? GRANTING : FETCHING};
    list_append(is_grant ? &grants : &end->node->fetches, is_grant ? &piece->link : &piece->work);
    end->pieces++;
    REQUIRE(end->pieces <= 2 * SHUNT_PIECES_MAX || world.profile.bulk_lane_overlaps,
            "a bulk lane has too many pieces");
}

static void end_piece(void *state)
{
    struct piece *piece = state;

    REQUIRE(list_linked(&piece->link) || list_linked(&piece->work),
            "a grant or a fetch is ended twice");
    list_remove(&piece->link);
    list_remove(&piece->work);
    piece->end->pieces--;
}

static const shunt_grant *find_grant(uint64_t serial)
{
    list_for_each (link, &grants)
        if (container_of(link, struct piece, link)->serial == serial)
            return container_of(link, shunt_grant, transport_state);
    return NULL;
}

static shunt_status open_end(void *context, shunt_bulk_link *link, void **lane)
{
    (void)link;
    if (world.profile.bulk_lane == BULK_LANE_UNUSABLE || fails())
        return make_up_failure();

    struct end *end = scratch_take(sizeof *end);
    *end = (struct end){.node = context};
    *lane = end;
    world.open_bulk_lanes++;
    return SHUNT_OK;
}

static void close_end(void *lane)
{
    struct end *end = lane;

    REQUIRE(end->pieces == 0, "a bulk lane is closed with %u pieces", end->pieces);
    scratch_forbid(end, sizeof *end);
    world.open_bulk_lanes--;
}

static shunt_status wish(void *lane, const shunt_span *into, uint8_t bytes[SHUNT_WISH_MAX],
                         size_t *size)
{
    (void)lane, (void)into;
    *size = roll(SHUNT_WISH_MAX + 1);
    memset(bytes, 0, *size);
    return fails() ? make_up_failure() : SHUNT_OK;
}

static shunt_status put_off(shunt_grant *grant)
{
    struct piece *piece = (void *)grant->transport_state;

    list_append(&piece->end->node->fetches, &piece->work);
    return SHUNT_WOULD_BLOCK;
}

static shunt_status grant_piece(void *lane, shunt_grant *grant, const uint8_t *wish_bytes,
                                size_t wish_size, uint8_t ticket[SHUNT_TICKET_MAX], size_t *size)
{
    (void)wish_bytes, (void)wish_size;
    if (fails())
        return make_up_failure();
    grant->size = grant->from.size;
    if (!grant->to_map && !one_in(3))
        grant->size = min_size(grant->size, 1 + roll(world.profile.scale / 2));
    begin_piece(grant->transport_state, lane, ++last_serial, true);
    if (!grant->to_map && world.profile.bulk_lane_overlaps) {
        grant->size = min_size(grant->size, PIECE_SIZE);
        if (one_in(2))
            return put_off(grant);
    }
    *size = one_in(8) ? SHUNT_TICKET_MAX : sizeof last_serial;
    memset(ticket, 0, *size);
    shunt_store64(ticket, last_serial);
    return SHUNT_OK;
}

static bool retire_piece(void *lane, shunt_grant *grant)
{
    struct piece *piece = (void *)grant->transport_state;

    (void)lane;
    retired[piece->serial % RETIRED_MAX] = piece->serial;
    if (list_linked(&piece->work) || one_in(2))
        return false;
    piece->task = RETIRING;
    put_off(grant);
    return true;
}

static void resume(shunt_grant *grant, struct piece *piece)
{
    uint8_t ticket[sizeof piece->serial];

    list_remove(&piece->work);
    shunt_store64(ticket, piece->serial);
    if (piece->task == RETIRING) {
        grant->retired(grant);
    } else if (fails()) {
        end_piece(piece);
        grant->granted(grant, make_up_failure(), NULL, 0);
    } else {
        grant->granted(grant, SHUNT_OK, ticket, sizeof ticket);
    }
}

static void revoke_piece(void *lane, shunt_grant *grant)
{
    (void)lane;
    end_piece(grant->transport_state);
}

static shunt_status fetch_piece(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t size)
{
    struct end *end = lane;

    (void)size;
    if (fails())
        return make_up_failure();
    fetch->needs_confirming = world.profile.bulk_lane == BULK_LANE_CONFIRMING;
    begin_piece(fetch->transport_state, end, shunt_load64(ticket), false);
    coverage[SAW_GRANT_AHEAD] +=
        find_grant(shunt_load64(ticket)) && find_grant(shunt_load64(ticket))->is_ahead;
    return SHUNT_OK;
}

static void cancel_fetch(void *lane, shunt_fetch *fetch)
{
    (void)lane;
    end_piece(fetch->transport_state);
}

static shunt_status map(void *lane, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                        const void **data, const char **way, void **mapping)
{
    const shunt_grant *grant = find_grant(shunt_load64(ticket));

    (void)lane, (void)ticket_size;
    if (!grant || fails())
        return make_up_failure();

    struct buffer *view = buffer_new(size);
    segments_read(grant->from.segments, 0, view->bytes, size);
    *data = view->bytes;
    *way = "fake_map";
    *mapping = view;
    return SHUNT_OK;
}

static void unmap(void *mapping)
{
    REQUIRE(!((struct buffer *)mapping)->is_retired, "a view is unmapped twice");
    buffer_retire(mapping);
}

/* Without a grant it brings garbage, as a NIC would bring whatever the memory holds by now. */
static void copy_some(shunt_fetch *fetch, struct piece *piece, const shunt_grant *grant)
{
    uint8_t bytes[16384];
    size_t size = min_size(fetch->into.size - piece->copied, sizeof bytes);

    size -= one_in(3) ? roll(size) : 0;
    if (grant)
        segments_read(grant->from.segments, piece->copied, bytes, size);
    else
        memset(bytes, GARBAGE, size);
    segments_write(fetch->into.segments, piece->copied, bytes, size);
    piece->copied += size;
}

static void advance(shunt_fetch *fetch, struct piece *piece)
{
    const shunt_grant *grant = find_grant(piece->serial);
    shunt_status status = fails() ? make_up_failure() : SHUNT_OK;

    REQUIRE(!grant || grant->size == fetch->into.size, "a fetch is not as large as its grant");
    coverage[SAW_REVOKED_FETCH] += !grant;
    if (!grant && !fetch->needs_confirming && retired[piece->serial % RETIRED_MAX] != piece->serial)
        status = shunt_error(SHUNT_ABORTED, "the grant was revoked");
    copy_some(fetch, piece, status == SHUNT_OK ? grant : NULL);
    if (status == SHUNT_OK && piece->copied < fetch->into.size)
        return;
    TRACE("a fetch of %zu bytes ends with %s", (size_t)fetch->into.size, shunt_status_name(status));
    end_piece(piece);
    fetch->done(fetch, status);
}

/* Fetches end in any order, and a `done` may cancel the others. */
unsigned fetches_poll(struct node *node)
{
    unsigned work = 0;

    if (fault_fires(world.profile.stalls, 2))
        return 0;
    for (; !list_empty(&node->fetches) && (work == 0 || !one_in(4)); work++) {
        struct list *link = one_in(2) ? node->fetches.next : node->fetches.prev;
        struct piece *piece = container_of(link, struct piece, work);

        if (piece->task == FETCHING)
            advance(container_of((void *)piece, shunt_fetch, transport_state), piece);
        else
            resume(container_of((void *)piece, shunt_grant, transport_state), piece);
    }
    return work;
}

shunt_status find_fake_transport(struct bulk_worker *bulk_worker, const char *name,
                                 const shunt_transport **transport, void **context)
{
    static shunt_bulk_ops ops = {
        .size = sizeof ops,
        .inline_max = 100,
        .open = open_end,
        .close = close_end,
        .wish = wish,
        .grant = grant_piece,
        .revoke = revoke_piece,
        .fetch = fetch_piece,
        .cancel = cancel_fetch,
        .map = map,
        .unmap = unmap,
    };
    static const shunt_transport with = {.bulk = &ops}, without = {.bulk = NULL};

    (void)name;
    ops.grants_ahead = world.profile.bulk_lane_overlaps;
    ops.piece_size = ops.grants_ahead ? PIECE_SIZE : 0;
    ops.retire = ops.grants_ahead ? retire_piece : NULL;
    *transport = world.profile.bulk_lane == BULK_LANE_NONE ? &without : &with;
    *context = container_of(bulk_worker, struct node, bulk_worker);
    return SHUNT_OK;
}
