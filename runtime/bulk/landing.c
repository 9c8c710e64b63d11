/* Fetches the bytes that a message needs before it is delivered. */
#include "base/error.h"
#include "bulk/read.h"

static void tell_owner(struct task *task)
{
    struct receipt *receipt = container_of(task, struct receipt, settle);

    if (receipt->settled)
        receipt->settled(receipt);
}

void receipt_settle(struct receipt *receipt, shunt_status status)
{
    if (receipt_is_settled(receipt))
        return;
    receipt->status = status;
    receipt->error = status == SHUNT_OK ? NULL : strdup(shunt_last_error());
    if (list_linked(&receipt->claim.link))
        claim_end(&receipt->claim);
    if (status != SHUNT_OK || !receipt->is_sizes_only)
        receipt_return_loan(receipt);
    atomic_store_explicit(&receipt->is_settled, true, memory_order_release);
    receipt->settle.run = tell_owner;
    scheduler_defer(receipt->depot->scheduler, &receipt->settle);
}

void receipt_unland(struct receipt *receipt)
{
    list_remove(&receipt->queue);
    claim_end(&receipt->claim);
    pool_give(&receipt->depot->pool, receipt->landing);
}

static uint64_t align_for(uint64_t offset, uint64_t size)
{
    uint64_t alignment = bulk_alignment(size);

    return (offset + alignment - 1) & ~(alignment - 1);
}

/* Returns the room that the bulk values take, and gives each its part of `room` unless that is
 * NULL. */
static uint64_t lay_out(struct receipt *receipt, uint8_t *room)
{
    uint64_t size = 0;

    for (size_t i = 0; i < receipt->state.count && !receipt->is_sizes_only; i++) {
        struct attachment *attachment = &receipt->attachments[i];

        if (!attachment->is_bulk)
            continue;
        size = align_for(size, attachment->size);
        attachment->data = room ? room + size : NULL;
        size += attachment->size;
    }
    return size;
}

static void land_next(shunt_status status, void *arg);

/* One read for each stretch of attachments that have somewhere to go. */
static shunt_status start_read(struct receipt *receipt, const struct attachment *first)
{
    const struct attachment *end = receipt->attachments + receipt->state.count;
    struct read *read = read_new(receipt, first->position);
    shunt_status status = read ? SHUNT_OK : error_no_memory();

    for (; read && status == SHUNT_OK && first < end && first->data; first++)
        status = layout_add(&read->into, first->data, first->size, NULL);
    if (!read || status != SHUNT_OK) {
        read_free(read);
        return status;
    }
    receipt->next_to_land = (size_t)(first - receipt->attachments);
    read->on_read = land_next;
    read->arg = receipt;
    read_start(read);
    return SHUNT_OK;
}

static void land_next(shunt_status status, void *arg)
{
    struct receipt *receipt = arg;
    size_t next = receipt->next_to_land;

    while (next < receipt->state.count && !receipt->attachments[next].data)
        next++;
    if (status == SHUNT_OK && next < receipt->state.count && !receipt_is_settled(receipt) &&
        (status = start_read(receipt, &receipt->attachments[next])) == SHUNT_OK)
        return;
    receipt_settle(receipt, status);
}

static void begin(struct claim *claim)
{
    struct receipt *receipt = container_of(claim, struct receipt, claim);
    uint64_t size = lay_out(receipt, NULL);

    if (size > 0 && !(receipt->landing = pool_take(&receipt->depot->pool, size, SHUNT_HOST))) {
        receipt_settle(receipt, SHUNT_RESOURCE_EXHAUSTED);
        return;
    }
    if (size > 0)
        lay_out(receipt, receipt->landing->allocation.base);
    land_next(SHUNT_OK, receipt);
}

static bool land(struct receipt *receipt, bool is_early)
{
    struct ferry *ferry = receipt->ferry;

    if (receipt_is_settled(receipt))
        return true;

    struct quota *quota = ferry->connection->quota;
    receipt->claim.admitted = begin;
    if (!quota)
        begin(&receipt->claim);
    else if (!ferry->share && !(ferry->share = share_new(quota)))
        receipt_settle(receipt, error_no_memory());
    else if (is_early)
        return claim_early(&receipt->claim, ferry->share, receipt->landing_size);
    else
        claim_start(&receipt->claim, ferry->share, receipt->landing_size);
    return true;
}

void receipt_land(struct receipt *receipt)
{
    land(receipt, false);
}

bool receipt_land_early(struct receipt *receipt)
{
    return land(receipt, true);
}
