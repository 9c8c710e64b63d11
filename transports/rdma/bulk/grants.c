/*
 * The sender's keys: one for each range, read-only, of exactly its bytes, and void after the
 * revoke. A key is a window over a kept registration where that can be, and else a registration.
 */
#include "rdma/bulk/path.h"
#include "rdma/system/memlock.h"

enum {
    SOFT_ROCE_VENDOR = 0xffffff,
    FAILED_BINDS_MAX = 4
};

struct rc_grant {
    LIST_ENTRY(rc_grant) link;
    struct rc_path *path; /* while it has windows */
    size_t count;
    struct rc_pin *pins[RC_RANGES_MAX];
    struct ibv_mw *windows[RC_RANGES_MAX];
};

/* What is left of the span that a ticket is being written for. */
struct cursor {
    const shunt_segment *segment, *end;
    const uint8_t *data;
    size_t size, covered;
};

/* Takes the next segment, with those that follow on from it. */
static void take_segments(struct cursor *at)
{
    at->data = at->segment->data;
    while (at->segment < at->end && (uintptr_t)at->segment->data == (uintptr_t)at->data + at->size)
        at->size += at->segment++->size;
    at->size = min_size(at->size, RC_PIECE_MAX - at->covered);
}

static struct cursor cursor_at_start(const shunt_span *span)
{
    struct cursor at = {.segment = span->segments, .end = span->segments + span->count};

    take_segments(&at);
    return at;
}

/* `size` becomes 0 when the span or the piece is at its end. */
static void advance(struct cursor *at, size_t size)
{
    at->data += size;
    at->size -= size;
    at->covered += size;
    if (at->size == 0 && at->segment < at->end)
        take_segments(at);
}

static void release_pins(struct rc_grant *grant)
{
    while (grant->count > 0)
        rc_pin_release(grant->pins[--grant->count]);
}

/* ---- Windows ---- */

static void free_windows(struct rc_grant *grant)
{
    for (size_t i = 0; i < grant->count; i++)
        ibv_dealloc_mw(grant->windows[i]);
    grant->path = NULL;
}

void rc_windows_drop(struct rc_path *path)
{
    struct rc_grant *grant;

    LIST_FOREACH(grant, &path->bulk->grants, link)
    if (grant->path == path)
        free_windows(grant);
    while (path->spare_count > 0)
        ibv_dealloc_mw(path->spare_windows[--path->spare_count]);
}

static struct ibv_mw *take_window(struct rc_path *path)
{
    return path->spare_count > 0 ? path->spare_windows[--path->spare_count]
                                 : ibv_alloc_mw(path->device->pd, IBV_MW_TYPE_2);
}

/* Soft-RoCE checks an access against the bounds of the registration, and not of the window. */
static bool is_window_exact(const struct rc_pin *pin, const struct cursor *at)
{
    return pin->takes_windows && (pin->device->limits.vendor_id != SOFT_ROCE_VENDOR ||
                                  rc_pin_reach(pin, at->data, at->size) == pin->size);
}

/* Binds and invalidations are waited for, and would have to wait behind this end's own READs. */
static bool can_run(const struct rc_path *path)
{
    return path && path->state == PATH_OPEN && !rc_path_is_reading(path);
}

/* One failure is a QP that had just died. A device that keeps failing must not kill each new one.
 */
static void give_up_binding(struct rc_path *path)
{
    struct rc_bulk *bulk = path->bulk;
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", bulk->host->last_error());
    rc_path_end(path, PATH_SPENT, why);
    if (++bulk->failed_binds == FAILED_BINDS_MAX)
        bulk->link->tell(bulk->link, SHUNT_LOG_WARN,
                         "rdma: memory windows do not work, so each piece is registered: %s", why);
}

/* The ticket leaves on another QP, so the binds must be complete. Returns the bytes covered. */
static size_t open_windows(struct rc_grant *grant, struct rc_path *path, const shunt_span *from,
                           struct rc_range *ranges)
{
    struct ibv_send_wr binds[RC_RANGES_MAX];
    struct cursor at = cursor_at_start(from);
    uint64_t turn = rc_pins_begin_turn(&path->device->pins);

    while (at.size > 0 && grant->count < RC_RANGES_MAX &&
           !rc_pins_is_turn_over(&path->device->pins, turn)) {
        struct rc_pin *pin =
            rc_pin_kept(path->device, &from->allocation, at.data, path->bulk->memlock);
        struct ibv_mw *window = pin && is_window_exact(pin, &at) ? take_window(path) : NULL;

        if (!window) {
            if (pin)
                rc_pin_release(pin);
            break;
        }

        struct rc_range range = {rc_pin_address(pin, at.data), ibv_inc_rkey(window->rkey),
                                 (uint32_t)rc_pin_reach(pin, at.data, at.size)};
        binds[grant->count] = (struct ibv_send_wr){
            .opcode = IBV_WR_BIND_MW,
            .bind_mw = {
                window, range.key, {pin->mr, range.address, range.size, IBV_ACCESS_REMOTE_READ}}};
        ranges[grant->count] = range;
        grant->pins[grant->count] = pin;
        grant->windows[grant->count++] = window;
        advance(&at, range.size);
    }
    if (grant->count == 0)
        return 0;
    grant->path = path;
    if (rc_path_run(path, binds, grant->count) != SHUNT_OK) {
        give_up_binding(path);
        release_pins(grant);
        return 0;
    }
    path->bulk->failed_binds = 0;
    for (size_t i = 0; i < grant->count; i++)
        grant->windows[i]->rkey = ranges[i].key; /* for type 2 that is left to the caller */
    return at.covered;
}

static void close_windows(struct rc_grant *grant)
{
    struct ibv_send_wr invalidations[RC_RANGES_MAX];
    struct rc_path *path = grant->path;

    if (!can_run(path) || path->spare_count + grant->count > RC_SPARE_WINDOWS) {
        free_windows(grant);
        return;
    }
    for (size_t i = 0; i < grant->count; i++)
        invalidations[i] = (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
                                                .invalidate_rkey = grant->windows[i]->rkey};
    if (rc_path_run(path, invalidations, grant->count) != SHUNT_OK) {
        rc_path_end(path, PATH_SPENT, path->bulk->host->last_error());
        return;
    }
    for (size_t i = 0; i < grant->count; i++)
        path->spare_windows[path->spare_count++] = grant->windows[i];
}

/* ---- Registrations ---- */

/* Returns the bytes covered; if none, the last error says why. */
static size_t register_ranges(struct rc_grant *grant, struct rc_device *device, size_t memlock,
                              const shunt_span *from, struct rc_range *ranges)
{
    size_t allowance = is_on_gpu(&from->allocation) ? SIZE_MAX : memlock_share(memlock);
    struct cursor at = cursor_at_start(from);
    uint64_t turn = rc_pins_begin_turn(&device->pins);

    while (at.size > 0 && allowance > 0 && grant->count < RC_RANGES_MAX &&
           !rc_pins_is_turn_over(&device->pins, turn)) {
        size_t size = min_size(at.size, allowance);
        struct rc_pin *pin =
            rc_pin_new(device, &from->allocation, at.data, size, IBV_ACCESS_REMOTE_READ);

        if (!pin)
            break;
        ranges[grant->count] = (struct rc_range){pin->iova, pin->mr->rkey, (uint32_t)size};
        grant->pins[grant->count++] = pin;
        allowance -= min_size(allowance, pin->charged);
        advance(&at, size);
    }
    return at.covered;
}

/* ---- The table's functions ---- */

static void end_grant(struct rc_grant *grant)
{
    if (grant->path)
        close_windows(grant);
    release_pins(grant);
    LIST_REMOVE(grant, link);
    free(grant);
}

shunt_status rc_grant(void *lane, shunt_grant *outer, const uint8_t *wish, size_t wish_size,
                      uint8_t bytes[SHUNT_TICKET_MAX], size_t *size)
{
    struct rc_bulk *bulk = lane;
    struct rc_ticket ticket = {0};
    struct rc_device *device;

    if (outer->to_map)
        return bulk->host->error(SHUNT_UNIMPLEMENTED, "rdma cannot map a peer's memory");

    shunt_status status =
        rc_pair_choose(bulk, &outer->from.allocation, wish, wish_size, &ticket.pair, &device);
    if (status != SHUNT_OK)
        return status;

    struct rc_grant *grant = calloc(1, sizeof *grant);
    if (!grant)
        return out_of_memory(bulk->host);
    LIST_INSERT_HEAD(&bulk->grants, grant, link);

    struct rc_path *path = rc_path_find(bulk, &ticket.pair);
    if (path)
        path->used_at = monotonic_time();
    outer->size = path && can_run(path) &&
                          rc_pins_take_windows(path->device, &outer->from.allocation) &&
                          bulk->failed_binds < FAILED_BINDS_MAX
                      ? open_windows(grant, path, &outer->from, ticket.ranges)
                      : 0;
    if (outer->size == 0)
        outer->size = register_ranges(grant, device, bulk->memlock, &outer->from, ticket.ranges);
    if (outer->size == 0) {
        end_grant(grant);
        return SHUNT_UNAVAILABLE;
    }
    ticket.serial = grant->path ? grant->path->serial : 0;
    ticket.count = (uint32_t)grant->count;
    *size = offsetof(struct rc_ticket, ranges) + grant->count * sizeof *ticket.ranges;
    memcpy(bytes, &ticket, *size);
    outer->transport_state[0] = (uintptr_t)grant;
    return SHUNT_OK;
}

void rc_revoke(void *lane, shunt_grant *outer)
{
    (void)lane;
    end_grant((struct rc_grant *)(uintptr_t)outer->transport_state[0]);
}
