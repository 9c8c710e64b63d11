/* The bulk table, a bulk lane's life, and its poller. */
#include "rdma/bulk/grants.h"
#include "rdma/system/memlock.h"

enum {
    /* Up to here, two copies should cost less than the round trip of a READ. */
    INLINE_MAX = 32 << 10
};

static bool needs_polling(const struct rc_bulk_qp *qp)
{
    return qp &&
           (qp->is_open ? rc_bulk_qp_is_busy(qp) || !TAILQ_EMPTY(&qp->fetches) : qp->is_probing);
}

static unsigned progress(struct rc_bulk_qp *qp)
{
    if (qp->is_probing)
        return rc_bulk_qp_reap_probe(qp);
    return rc_bulk_qp_receives(qp) ? rc_reads_progress(qp) : (unsigned)abs(rc_grants_reap(qp));
}

static bool has_due_work(const struct rc_bulk *bulk)
{
    return !TAILQ_EMPTY(&bulk->ended) || !TAILQ_EMPTY(&bulk->due) ||
           (bulk->may_place && !TAILQ_EMPTY(&bulk->waiting));
}

static bool has_work(const struct rc_bulk *bulk)
{
    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (needs_polling(bulk->qps[i]))
            return true;
    return has_due_work(bulk);
}

static unsigned poll_bulk(shunt_poller *poller)
{
    struct rc_bulk *bulk = container_of(poller, struct rc_bulk, poller);
    unsigned work = 0;

    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (needs_polling(bulk->qps[i]))
            work += progress(bulk->qps[i]);
    work += rc_reads_report(bulk);
    work += rc_grants_report(bulk);
    if (!has_work(bulk))
        bulk->host->deactivate(bulk->host, poller);
    return work;
}

/* A notification covers only new completions, so each queue is read once more after asking. */
static bool arm_bulk(shunt_poller *poller)
{
    struct rc_bulk *bulk = container_of(poller, struct rc_bulk, poller);

    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++) {
        struct rc_bulk_qp *qp = bulk->qps[i];

        if (needs_polling(qp) && (ibv_req_notify_cq(qp->cq, 0) != 0 || progress(qp) > 0))
            return false;
    }
    return !has_due_work(bulk);
}

static shunt_status open_bulk(void *opaque, shunt_bulk_link *link, void **lane)
{
    struct rc_context *context = opaque;

    if (strcmp(link->lane->name, "rdma") != 0)
        return context->host->error(SHUNT_UNIMPLEMENTED, "the message lane is not rdma");
    if (!HAS_MEMBER(link, count_rail))
        return context->host->error(SHUNT_UNAVAILABLE, "libshunt is older than its rdma plugin");

    const struct rc_endpoint *messages = &lane_of(link->lane)->endpoint;
    struct rc_bulk *bulk = malloc(sizeof *bulk);
    if (!bulk)
        return out_of_memory(context->host);
    *bulk = (struct rc_bulk){
        .poller = {.poll = poll_bulk, .arm = arm_bulk},
        .context = context,
        .host = context->host,
        .link = link,
        .memlock = memlock_limit(),
        .qps_per_direction =
            (unsigned)context->host->setting_number(context->host, "SHUNT_RDMA_QPS"),
        .message_rail = {messages->own_address, messages->peer_address},
        .peer_flags = messages->peer.flags,
    };
    TAILQ_INIT(&bulk->ended);
    TAILQ_INIT(&bulk->waiting);
    TAILQ_INIT(&bulk->due);
    context->bulk_lane_count++;
    *lane = bulk;
    return SHUNT_OK;
}

/* With no lane left, nothing would hear that a region has gone. */
static void close_bulk(void *lane)
{
    struct rc_bulk *bulk = lane;
    struct rc_device *device;

    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (bulk->qps[i])
            rc_bulk_qp_free(bulk->qps[i], "the connection has ended");
    while (bulk->rail_count > 0)
        free(bulk->rails[--bulk->rail_count]);
    if (--bulk->context->bulk_lane_count == 0)
        LIST_FOREACH (device, &bulk->context->devices, link)
            rc_mr_cache_drop_all(device);
    bulk->host->deactivate(bulk->host, &bulk->poller);
    rc_rail_choices_drop(bulk);
    rc_nic_rankings_drop(bulk);
    free(bulk);
}

static void forget(void *lane, const shunt_allocation *allocation)
{
    struct rc_bulk *bulk = lane;
    struct rc_device *device;

    LIST_FOREACH (device, &bulk->context->devices, link) {
        if (allocation->size == 0)
            rc_mr_cache_drop_all(device);
        else if (allocation->region)
            rc_mr_cache_forget(device, allocation);
    }
}

const shunt_bulk_ops rc_bulk_ops = {
    .size = sizeof rc_bulk_ops,
    .inline_max = INLINE_MAX,
    .open = open_bulk,
    .close = close_bulk,
    .wish = rc_wish,
    .grant = rc_grant,
    .revoke = rc_revoke,
    .fetch = rc_fetch,
    .cancel = rc_cancel,
    .note = rc_bulk_qp_on_note,
    .forget = forget,
    .retire = rc_retire,
    .piece_size = RC_PIECE_MAX,
    .grants_ahead = true,
    .mixes_allocations = true,
};
