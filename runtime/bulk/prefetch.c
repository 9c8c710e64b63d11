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
    bulk_rx_free_room(rx);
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
    if (read && status == SHUNT_OK && rx->allocator.alloc) /* which may have queued work on a GPU */
        status = fences_capture(&read->fences, &read->into);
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

    fetch_next(bulk_rx_take_room(rx), rx);
}

static bool prefetch(struct bulk_rx *rx, bool is_early)
{
    if (bulk_rx_is_settled(rx))
        return true;
    rx->claim.admitted = begin;
    if (!rx->share)
        begin(&rx->claim);
    else if (is_early)
        return quota_claim_early(&rx->claim, rx->share, rx->prefetch_size);
    else
        quota_claim_start(&rx->claim, rx->share, rx->prefetch_size);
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
