/* Makes a grant's keys, by the cheapest means that shows the peer no more than it may see. */
#include "rdma/bulk/grants.h"
#include "rdma/system/memlock.h"
#include "segments.h"

enum {
    SOFT_ROCE_VENDOR = 0xffffff,
    FAILED_BINDS_MAX = 4,
    TAG_MASK = 0x7f,
};

/* What is left of the span that a ticket is being written for. */
struct cursor {
    const shunt_segment *segment, *end;
    const shunt_allocation *const *next_allocation, *allocation;
    const uint8_t *data;
    size_t size, covered;
};

static void take_segment(struct cursor *at)
{
    at->allocation = *at->next_allocation++;
    at->data = at->segment->data;
    at->size = min_size(at->segment++->size, RC_PIECE_MAX - at->covered);
}

static struct cursor cursor_at_start(const shunt_grant *grant)
{
    struct cursor at = {.segment = grant->from.segments,
                        .end = grant->from.segments + grant->from.count,
                        .next_allocation = grant->allocations};

    take_segment(&at);
    return at;
}

/* `size` becomes 0 when the span or the piece is at its end. */
static void advance(struct cursor *at, size_t size)
{
    at->data += size;
    at->size -= size;
    at->covered += size;
    if (at->size == 0 && at->segment < at->end)
        take_segment(at);
}

static void add_range(struct rc_grant *grant, struct rc_mr *mr, const uint8_t *data, size_t size)
{
    grant->ticket.ranges[grant->count] =
        (struct rc_range){rc_mr_address(mr, data), mr->verbs->rkey, (uint32_t)size};
    grant->mrs[grant->count++] = mr;
}

/* ---- Windows ---- */

/* Soft-RoCE checks an access against the bounds of the registration, and not of the window. */
static bool is_window_exact(const struct rc_mr *mr, size_t size)
{
    return mr->takes_windows &&
           (mr->device->limits.vendor_id != SOFT_ROCE_VENDOR || size == mr->size);
}

static struct ibv_mw *take_window(struct rc_bulk_qp *qp)
{
    return qp->spare_count > 0 ? qp->spare_windows[--qp->spare_count]
                               : ibv_alloc_mw(qp->device->pd, IBV_MW_TYPE_2);
}

/*
 * Only a key's low byte changes, and a window that was freed may come back. So that byte counts the
 * QP's grants: under half a round of them can pass a receiver that has yet to hear of a revoke.
 */
static uint32_t next_key(const struct ibv_mw *window, uint8_t tag)
{
    uint32_t key = (window->rkey & ~0xffU) | (tag & TAG_MASK);

    return key == window->rkey ? key | (TAG_MASK + 1) : key;
}

shunt_status rc_keys_bind(struct rc_grant *grant)
{
    struct ibv_send_wr binds[RC_RANGES_MAX];

    grant->bound_as = grant->qp->bound_count++;
    for (size_t i = 0; i < grant->count; i++) {
        struct rc_range *range = &grant->ticket.ranges[i];

        range->key = next_key(grant->windows[i], (uint8_t)grant->bound_as);
        binds[i] = (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW,
                                        .bind_mw = {grant->windows[i],
                                                    range->key,
                                                    {grant->mrs[i]->verbs, range->address,
                                                     range->size, IBV_ACCESS_REMOTE_READ}}};
    }

    shunt_status status = rc_bulk_qp_post(grant->qp, binds, grant->count);
    for (size_t i = 0; i < grant->count && status == SHUNT_OK; i++)
        grant->windows[i]->rkey = grant->ticket.ranges[i].key; /* for type 2 that is left to us */
    return status;
}

/* A receiver may keep a grant that was made ahead for any number of others. */
bool rc_keys_may_outlast(const struct rc_grant *grant)
{
    return grant->kind == KEYS_LASTING ||
           (grant->kind == KEYS_WINDOWS && grant->qp->bound_count - grant->bound_as > TAG_MASK / 2);
}

shunt_status rc_keys_invalidate(struct rc_grant *grant)
{
    struct ibv_send_wr invalidations[RC_RANGES_MAX];

    for (size_t i = 0; i < grant->count; i++)
        invalidations[i] = (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
                                                .invalidate_rkey = grant->windows[i]->rkey};
    return rc_bulk_qp_post(grant->qp, invalidations, grant->count);
}

void rc_keys_spare_windows(struct rc_grant *grant)
{
    struct rc_bulk_qp *qp = grant->qp;

    for (size_t i = 0; i < grant->count; i++) {
        if (qp->spare_count < RC_SPARE_WINDOWS)
            qp->spare_windows[qp->spare_count++] = grant->windows[i];
        else
            ibv_dealloc_mw(grant->windows[i]);
        grant->windows[i] = NULL;
    }
}

void rc_keys_free_windows(struct rc_grant *grant)
{
    for (size_t i = 0; i < grant->count && grant->kind == KEYS_WINDOWS; i++) {
        if (grant->windows[i])
            ibv_dealloc_mw(grant->windows[i]);
        grant->windows[i] = NULL;
    }
}

/* ---- Kept registrations ---- */

/* Takes over the registration, which may be NULL. False if it is no use. */
static bool add_kept(struct rc_grant *grant, struct rc_bulk_qp *qp, struct rc_mr *mr,
                     const uint8_t *data, size_t size)
{
    if (!mr)
        return false;
    if (grant->kind == KEYS_WINDOWS &&
        !(is_window_exact(mr, size) && (grant->windows[grant->count] = take_window(qp)))) {
        rc_mr_release(mr);
        return false;
    }
    add_range(grant, mr, data, size);
    return true;
}

static size_t use_regions(struct rc_grant *grant, struct rc_bulk_qp *qp)
{
    struct cursor at = cursor_at_start(grant->outer);
    uint64_t turn = rc_mr_cache_begin_turn(&qp->device->mr_cache);

    while (at.size > 0 && grant->count < RC_RANGES_MAX &&
           !rc_mr_cache_is_turn_over(&qp->device->mr_cache, turn) &&
           (grant->kind != KEYS_LASTING || at.allocation->is_shareable)) {
        struct rc_mr *mr = rc_mr_kept(qp->device, at.allocation, at.data,
                                      grant->kind == KEYS_LASTING, qp->bulk->memlock);
        size_t size = mr ? rc_mr_covered(mr, at.data, at.size) : 0;

        if (!add_kept(grant, qp, mr, at.data, size))
            break;
        advance(&at, size);
    }
    return at.covered;
}

static size_t use_bounce_buffer(struct rc_grant *grant, struct rc_bulk_qp *qp)
{
    const shunt_span *from = &grant->outer->from;
    size_t size = min_size(from->size, RC_BOUNCE_SIZE);

    if (from->size / from->count > RC_BOUNCE_SIZE)
        return 0;

    struct rc_mr *mr = rc_mr_bounce(qp->device, qp->bulk->memlock);
    if (!mr || !add_kept(grant, qp, mr, mr->start, size))
        return 0;
    gather((uint8_t *)mr->start, from->segments, size);
    return size;
}

/* ---- Registrations for one grant ---- */

static size_t register_ranges(struct rc_grant *grant, struct rc_bulk_qp *qp)
{
    const shunt_span *from = &grant->outer->from;
    size_t allowance = is_on_gpu(&from->allocation) ? SIZE_MAX : memlock_share(qp->bulk->memlock);
    struct cursor at = cursor_at_start(grant->outer);
    uint64_t turn = rc_mr_cache_begin_turn(&qp->device->mr_cache);

    while (at.size > 0 && allowance > 0 && grant->count < RC_RANGES_MAX &&
           !rc_mr_cache_is_turn_over(&qp->device->mr_cache, turn)) {
        size_t size = min_size(at.size, allowance);
        struct rc_mr *mr =
            rc_mr_new(qp->device, at.allocation, at.data, size, IBV_ACCESS_REMOTE_READ);

        if (!mr)
            break;
        add_range(grant, mr, at.data, size);
        allowance -= min_size(allowance, mr->charged);
        advance(&at, size);
    }
    return at.covered;
}

/* ---- Any kind ---- */

static enum rc_key_kind best_kind(struct rc_bulk_qp *qp, const shunt_allocation *allocation)
{
    struct rc_bulk *bulk = qp->bulk;

    if (qp->index == RC_TWO_WAY)
        return KEYS_REGISTERED;
    if (rc_bulk_may_share(bulk, allocation))
        return KEYS_LASTING;
    if (bulk->failed_binds >= FAILED_BINDS_MAX) {
        bulk->link->tell(bulk->link, SHUNT_LOG_WARN,
                         "rdma: memory windows do not work, so each piece is registered");
        return KEYS_REGISTERED;
    }
    return rc_mr_cache_takes_windows(qp->device, allocation) ? KEYS_WINDOWS : KEYS_REGISTERED;
}

static void tell_of_registering(struct rc_bulk_qp *qp)
{
    struct rc_bulk *bulk = qp->bulk;

    if (bulk->has_told_of_registering || bulk->link->may_share || qp->index == RC_TWO_WAY)
        return;
    bulk->has_told_of_registering = true;
    bulk->link->tell(
        bulk->link, SHUNT_LOG_INFO,
        "rdma: %s has no exact memory window for a region, so each piece is registered "
        "anew; if every peer may read all regions, set SHUNT_SHARE_MEMORY=anyone",
        rc_device_name(qp->device));
}

size_t rc_keys_make(struct rc_grant *grant, struct rc_bulk_qp *qp)
{
    const shunt_allocation *allocation = &grant->outer->from.allocation;
    size_t size = 0;

    grant->kind = best_kind(qp, allocation);
    if (grant->kind != KEYS_REGISTERED)
        size = is_plain(allocation) ? use_bounce_buffer(grant, qp) : use_regions(grant, qp);
    if (size > 0)
        return size;
    grant->kind = KEYS_REGISTERED;
    size = register_ranges(grant, qp);
    if (size > 0 && allocation->is_shareable)
        tell_of_registering(qp);
    return size;
}

void rc_keys_release(struct rc_grant *grant)
{
    while (grant->count > 0)
        rc_mr_release(grant->mrs[--grant->count]);
}
