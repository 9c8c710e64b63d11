/* Fetches the bytes that a message needs before it is delivered. */
#include "base/error.h"
#include "bulk/bulk_read.h"

static void tell_owner(struct task *task)
{
    struct bulk_rx *rx = container_of(task, struct bulk_rx, settle);

    if (rx->settled)
        rx->settled(rx);
}

void bulk_rx_settle(struct bulk_rx *rx, shunt_status status)
{
    if (bulk_rx_is_settled(rx))
        return;
    rx->status = status;
    rx->error = status == SHUNT_OK ? NULL : strdup(shunt_last_error());
    if (list_linked(&rx->claim.link))
        quota_claim_end(&rx->claim);
    if (status != SHUNT_OK || !rx->is_sizes_only)
        bulk_rx_return(rx);
    atomic_store_explicit(&rx->prefetch, status == SHUNT_OK ? PREFETCH_DONE : PREFETCH_FAILED,
                          memory_order_release);
    rx->settle.run = tell_owner;
    scheduler_defer(rx->bulk_worker->scheduler, &rx->settle);
}

void bulk_rx_drop_prefetch(struct bulk_rx *rx)
{
    list_remove(&rx->queue);
    quota_claim_end(&rx->claim);
    pool_give(&rx->bulk_worker->pool, rx->prefetched);
}

static uint64_t align_for(uint64_t offset, uint64_t size)
{
    uint64_t alignment = bulk_alignment(size);

    return (offset + alignment - 1) & ~(alignment - 1);
}

/*
 * Returns the room that the bulk values take, and gives each its part of `room` unless that is
 * NULL.
 */
static uint64_t lay_out(struct bulk_rx *rx, uint8_t *room)
{
    uint64_t size = 0;

    for (size_t i = 0; i < rx->state.count && !rx->is_sizes_only; i++) {
        struct attachment *attachment = &rx->attachments[i];

        if (!attachment->is_bulk)
            continue;
        size = align_for(size, attachment->size);
        attachment->data = room ? room + size : NULL;
        size += attachment->size;
    }
    return size;
}

static void fetch_next(shunt_status status, void *arg);

/* One read for each stretch of attachments that have somewhere to go. */
static shunt_status start_read(struct bulk_rx *rx, const struct attachment *first)
{
    const struct attachment *end = rx->attachments + rx->state.count;
    struct bulk_read *read = bulk_read_new(rx, first->position);
    shunt_status status = read ? SHUNT_OK : error_no_memory();

    for (; read && status == SHUNT_OK && first < end && first->data; first++)
        status = layout_add(&read->into, first->data, first->size, NULL);
    if (!read || status != SHUNT_OK) {
        bulk_read_free(read);
        return status;
    }
    rx->next_to_fetch = (size_t)(first - rx->attachments);
    read->on_read = fetch_next;
    read->arg = rx;
    bulk_read_start(read);
    return SHUNT_OK;
}

static void fetch_next(shunt_status status, void *arg)
{
    struct bulk_rx *rx = arg;
    size_t next = rx->next_to_fetch;

    while (next < rx->state.count && !rx->attachments[next].data)
        next++;
    if (status == SHUNT_OK && next < rx->state.count && !bulk_rx_is_settled(rx) &&
        (status = start_read(rx, &rx->attachments[next])) == SHUNT_OK)
        return;
    bulk_rx_settle(rx, status);
}

static void begin(struct quota_claim *claim)
{
    struct bulk_rx *rx = container_of(claim, struct bulk_rx, claim);
    uint64_t size = lay_out(rx, NULL);

    if (size > 0 && !(rx->prefetched = pool_take(&rx->bulk_worker->pool, size, SHUNT_HOST))) {
        bulk_rx_settle(rx, SHUNT_RESOURCE_EXHAUSTED);
        return;
    }
    if (size > 0)
        lay_out(rx, rx->prefetched->allocation.base);
    fetch_next(SHUNT_OK, rx);
}

static bool prefetch(struct bulk_rx *rx, bool is_early)
{
    struct bulk_conn *bulk_conn = rx->bulk_conn;

    if (bulk_rx_is_settled(rx))
        return true;

    struct quota *quota = bulk_conn->connection->quota;
    rx->claim.admitted = begin;
    if (!quota)
        begin(&rx->claim);
    else if (!bulk_conn->share && !(bulk_conn->share = quota_share_new(quota)))
        bulk_rx_settle(rx, error_no_memory());
    else if (is_early)
        return quota_claim_early(&rx->claim, bulk_conn->share, rx->prefetch_size);
    else
        quota_claim_start(&rx->claim, bulk_conn->share, rx->prefetch_size);
    return true;
}

void bulk_rx_prefetch(struct bulk_rx *rx)
{
    prefetch(rx, false);
}

bool bulk_rx_prefetch_early(struct bulk_rx *rx)
{
    return prefetch(rx, true);
}
