/* The bulk table, and a bulk lane's life. */
#include "rdma/bulk/bulk_qp.h"
#include "rdma/system/memlock.h"

enum {
    /* Up to here, two copies should cost less than the two more round trips of a READ. */
    INLINE_MAX = 32 << 10
};

static shunt_status open_bulk(void *opaque, shunt_bulk_link *link, void **lane)
{
    struct rc_context *context = opaque;

    if (strcmp(link->lane->name, "rdma") != 0)
        return context->host->error(SHUNT_UNIMPLEMENTED, "the message lane is not rdma");

    const struct rdma_addr *addresses = &lane_of(link->lane)->endpoint.id->route.addr;
    struct rc_bulk *bulk = malloc(sizeof *bulk);
    if (!bulk)
        return out_of_memory(context->host);
    *bulk = (struct rc_bulk){
        .poller = {.poll = rc_bulk_poll, .arm = rc_bulk_arm},
        .context = context,
        .host = context->host,
        .link = link,
        .memlock = memlock_limit(),
        .message_rail = {as_ipv6(&addresses->src_storage), as_ipv6(&addresses->dst_storage)},
    };
    TAILQ_INIT(&bulk->ended);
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
            rc_bulk_qp_free(bulk->qps[i], BULK_QP_RETIRED, "the connection has ended");
    if (--bulk->context->bulk_lane_count == 0)
        LIST_FOREACH(device, &bulk->context->devices, link)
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

    if (!allocation->region)
        return;
    LIST_FOREACH(device, &bulk->context->devices, link)
    rc_mr_cache_forget(device, allocation);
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
};
