/*
 * The sender's keys: one for each range, read-only, of exactly its bytes, and void after the
 * revoke. A key is a window over a kept registration where that can be, and else a registration.
 */
#include "rdma/bulk/bulk_qp.h"
#include "rdma/system/memlock.h"

enum {
    SOFT_ROCE_VENDOR = 0xffffff,
    FAILED_BINDS_MAX = 4
};

struct rc_grant {
    LIST_ENTRY(rc_grant) link;
    struct rc_bulk_qp *qp; /* while it has windows */
    size_t count;
    struct rc_mr *mrs[RC_RANGES_MAX];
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
        rc_mr_release(grant->mrs[--grant->count]);
}

/* ---- Windows ---- */

static void free_windows(struct rc_grant *grant)
{
    for (size_t i = 0; i < grant->count; i++)
        ibv_dealloc_mw(grant->windows[i]);
    grant->qp = NULL;
}

void rc_windows_drop(struct rc_bulk_qp *qp)
{
    struct rc_grant *grant;

    LIST_FOREACH(grant, &qp->bulk->grants, link)
    if (grant->qp == qp)
        free_windows(grant);
    while (qp->spare_count > 0)
        ibv_dealloc_mw(qp->spare_windows[--qp->spare_count]);
}

static struct ibv_mw *take_window(struct rc_bulk_qp *qp)
{
    return qp->spare_count > 0 ? qp->spare_windows[--qp->spare_count]
                               : ibv_alloc_mw(qp->device->pd, IBV_MW_TYPE_2);
}

/* Soft-RoCE checks an access against the bounds of the registration, and not of the window. */
static bool is_window_exact(const struct rc_mr *mr, const struct cursor *at)
{
    return mr->takes_windows && (mr->device->limits.vendor_id != SOFT_ROCE_VENDOR ||
                                 rc_mr_covered(mr, at->data, at->size) == mr->size);
}

/* Binds and invalidations are waited for, and would have to wait behind this end's own READs. */
static bool can_run(const struct rc_bulk_qp *qp)
{
    return qp && qp->is_open && !rc_bulk_qp_is_reading(qp);
}

/*
 * One failure is a QP that had just died. A device that keeps failing must not kill each new one.
 */
static void give_up_binding(struct rc_bulk_qp *qp)
{
    struct rc_bulk *bulk = qp->bulk;
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", bulk->host->last_error());
    rc_bulk_qp_end(qp, BULK_QP_RETIRED, why);
    if (++bulk->failed_binds == FAILED_BINDS_MAX)
        bulk->link->tell(bulk->link, SHUNT_LOG_WARN,
                         "rdma: memory windows do not work, so each piece is registered: %s", why);
}

/* The ticket leaves on another QP, so the binds must be complete. Returns the bytes covered. */
static size_t open_windows(struct rc_grant *grant, struct rc_bulk_qp *qp, const shunt_span *from,
                           struct rc_range *ranges)
{
    struct ibv_send_wr binds[RC_RANGES_MAX];
    struct cursor at = cursor_at_start(from);
    uint64_t turn = rc_mr_cache_begin_turn(&qp->device->mr_cache);

    while (at.size > 0 && grant->count < RC_RANGES_MAX &&
           !rc_mr_cache_is_turn_over(&qp->device->mr_cache, turn)) {
        struct rc_mr *mr = rc_mr_kept(qp->device, &from->allocation, at.data, qp->bulk->memlock);
        struct ibv_mw *window = mr && is_window_exact(mr, &at) ? take_window(qp) : NULL;

        if (!window) {
            if (mr)
                rc_mr_release(mr);
            break;
        }

        struct rc_range range = {rc_mr_address(mr, at.data), ibv_inc_rkey(window->rkey),
                                 (uint32_t)rc_mr_covered(mr, at.data, at.size)};
        binds[grant->count] = (struct ibv_send_wr){
            .opcode = IBV_WR_BIND_MW,
            .bind_mw = {
                window, range.key, {mr->verbs, range.address, range.size, IBV_ACCESS_REMOTE_READ}}};
        ranges[grant->count] = range;
        grant->mrs[grant->count] = mr;
        grant->windows[grant->count++] = window;
        advance(&at, range.size);
    }
    if (grant->count == 0)
        return 0;
    grant->qp = qp;
    if (rc_bulk_qp_run(qp, binds, grant->count) != SHUNT_OK) {
        give_up_binding(qp);
        release_pins(grant);
        return 0;
    }
    qp->bulk->failed_binds = 0;
    for (size_t i = 0; i < grant->count; i++)
        grant->windows[i]->rkey = ranges[i].key; /* for type 2 that is left to the caller */
    return at.covered;
}

static void close_windows(struct rc_grant *grant)
{
    struct ibv_send_wr invalidations[RC_RANGES_MAX];
    struct rc_bulk_qp *qp = grant->qp;

    if (!can_run(qp) || qp->spare_count + grant->count > RC_SPARE_WINDOWS) {
        free_windows(grant);
        return;
    }
    for (size_t i = 0; i < grant->count; i++)
        invalidations[i] = (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
                                                .invalidate_rkey = grant->windows[i]->rkey};
    if (rc_bulk_qp_run(qp, invalidations, grant->count) != SHUNT_OK) {
        rc_bulk_qp_end(qp, BULK_QP_RETIRED, qp->bulk->host->last_error());
        return;
    }
    for (size_t i = 0; i < grant->count; i++)
        qp->spare_windows[qp->spare_count++] = grant->windows[i];
}

/* ---- Registrations ---- */

/* Returns the bytes covered; if none, the last error says why. */
static size_t register_ranges(struct rc_grant *grant, struct rc_device *device, size_t memlock,
                              const shunt_span *from, struct rc_range *ranges)
{
    size_t allowance = is_on_gpu(&from->allocation) ? SIZE_MAX : memlock_share(memlock);
    struct cursor at = cursor_at_start(from);
    uint64_t turn = rc_mr_cache_begin_turn(&device->mr_cache);

    while (at.size > 0 && allowance > 0 && grant->count < RC_RANGES_MAX &&
           !rc_mr_cache_is_turn_over(&device->mr_cache, turn)) {
        size_t size = min_size(at.size, allowance);
        struct rc_mr *mr =
            rc_mr_new(device, &from->allocation, at.data, size, IBV_ACCESS_REMOTE_READ);

        if (!mr)
            break;
        ranges[grant->count] = (struct rc_range){mr->iova, mr->verbs->rkey, (uint32_t)size};
        grant->mrs[grant->count++] = mr;
        allowance -= min_size(allowance, mr->charged);
        advance(&at, size);
    }
    return at.covered;
}

/* ---- The table's functions ---- */

static void end_grant(struct rc_grant *grant)
{
    if (grant->qp)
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
        rc_rail_choose(bulk, &outer->from.allocation, wish, wish_size, &ticket.rail, &device);
    if (status != SHUNT_OK)
        return status;

    struct rc_grant *grant = calloc(1, sizeof *grant);
    if (!grant)
        return out_of_memory(bulk->host);
    LIST_INSERT_HEAD(&bulk->grants, grant, link);

    struct rc_bulk_qp *qp = rc_bulk_qp_find(bulk, &ticket.rail);
    if (qp)
        qp->used_at = monotonic_time();
    outer->size = qp && can_run(qp) &&
                          rc_mr_cache_takes_windows(qp->device, &outer->from.allocation) &&
                          bulk->failed_binds < FAILED_BINDS_MAX
                      ? open_windows(grant, qp, &outer->from, ticket.ranges)
                      : 0;
    if (outer->size == 0)
        outer->size = register_ranges(grant, device, bulk->memlock, &outer->from, ticket.ranges);
    if (outer->size == 0) {
        end_grant(grant);
        return SHUNT_UNAVAILABLE;
    }
    ticket.serial = grant->qp ? grant->qp->serial : 0;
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
