/* Copies the plain memory of a bulk_tx whose sender would never learn when that is free again. */
#include <inttypes.h>

#include "base/error.h"
#include "base/quantity.h"
#include "bulk/bulk_rx.h"
#include "bulk/bulk_tx.h"

static const char remedy[] =
    "To have the memory borrowed instead, set shunt_request_on_done() or a stream's on_released "
    "callback, and leave the memory alone until that runs; or use shunt_mem_alloc()";

static bool is_in_kept_rx(const struct bulk_tx *tx, const struct extent *extent)
{
    const uint8_t *first = (const uint8_t *)extent->address;

    for (size_t i = 0; i < tx->kept_count; i++)
        if (bulk_rx_holds(tx->kept[i], first) &&
            bulk_rx_holds(tx->kept[i], first + extent->size - 1))
            return true;
    return false;
}

static bool is_plain(const struct bulk_tx *tx, const struct extent *extent)
{
    const struct run *run = &tx->layout.runs[extent->run];

    if (run->remote || run->ready || run->allocation.device != SHUNT_HOST ||
        is_in_kept_rx(tx, extent))
        return false;
    if (!run->allocation.region)
        return extent->address - (uintptr_t)tx->small_values >= tx->small_size;
    return regions_is_pooled(run->allocation.base);
}

static uint64_t plain_size(const struct bulk_tx *tx)
{
    uint64_t size = 0;

    for (size_t i = 0; i < tx->layout.extent_count; i++)
        if (is_plain(tx, &tx->layout.extents[i]))
            size += tx->layout.extents[i].size;
    return size;
}

static shunt_status take_room(struct bulk_tx *tx, uint64_t size, struct copy_limits limits)
{
    if (size > limits.max_bulk)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "its %" PRIu64 " bytes of bulk must be copied, and are past the "
                           "sender's SHUNT_MAX_BULK of %s. %s",
                           size, quantity_text(BYTES, (int64_t)limits.max_bulk).text, remedy);
    if (!atomic_budget_take(limits.budget, size))
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "its %" PRIu64 " bytes of bulk must be copied, and the sender holds all "
                           "the copies that SHUNT_BULK_BUDGET allows. %s",
                           size, remedy);
    tx->copy = (struct plain_copy){block_cache_take(size), size, limits.budget};
    if (!tx->copy.bytes)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "its %" PRIu64 " bytes of bulk must be copied, and the sender is out of "
                           "memory. %s",
                           size, remedy);
    return SHUNT_OK;
}

static shunt_status fill_copy(const struct bulk_tx *tx, struct layout *layout)
{
    static const struct run heap;
    uint8_t *out = tx->copy.bytes;
    const uint8_t *end = out + tx->copy.size;
    shunt_status status = SHUNT_OK;

    for (size_t i = 0; i < tx->layout.extent_count && status == SHUNT_OK; i++) {
        const struct extent *extent = &tx->layout.extents[i];

        if (extent->size <= (size_t)(end - out) && is_plain(tx, extent)) {
            status = layout_append(layout, &heap, (uintptr_t)out, extent->size);
            out = mempcpy(out, (const void *)extent->address, extent->size);
        } else {
            status =
                layout_append(layout, &tx->layout.runs[extent->run], extent->address, extent->size);
        }
    }
    return status;
}

shunt_status bulk_tx_copy_plain(struct bulk_tx *tx, struct copy_limits limits)
{
    uint64_t size = tx ? plain_size(tx) : 0;
    struct layout layout = {0};

    if (size == 0)
        return SHUNT_OK;

    shunt_status status = take_room(tx, size, limits);
    if (status == SHUNT_OK)
        status = fill_copy(tx, &layout);
    layout_release(&tx->layout);
    tx->layout = layout;
    return status;
}

void bulk_tx_free_copy(struct bulk_tx *tx)
{
    if (tx->copy.budget)
        atomic_budget_give(tx->copy.budget, tx->copy.size);
    block_cache_give(tx->copy.bytes, tx->copy.size);
}
