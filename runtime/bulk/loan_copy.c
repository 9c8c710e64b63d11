/* Copies the plain memory of a loan whose sender would never learn when that is free again. */
#include <inttypes.h>

#include "base/error.h"
#include "base/quantity.h"
#include "bulk/loan.h"
#include "bulk/receipt.h"

static const char remedy[] =
    "To have the memory borrowed instead, set shunt_request_on_done() or a stream's on_released "
    "callback, and leave the memory alone until that runs; or use shunt_mem_alloc()";

static bool is_in_kept_receipt(const struct loan *loan, const void *data)
{
    for (size_t i = 0; i < loan->kept_count; i++)
        if (receipt_has_landed(loan->kept[i], data))
            return true;
    return false;
}

static bool is_plain(const struct loan *loan, const struct extent *extent)
{
    const struct run *run = &loan->layout.runs[extent->run];

    if (run->remote || run->ready || run->allocation.device != SHUNT_HOST)
        return false;
    if (!run->allocation.region)
        return extent->address - (uintptr_t)loan->small_values >= loan->small_size;
    return regions_is_pooled(run->allocation.base) &&
           !is_in_kept_receipt(loan, run->allocation.base);
}

static uint64_t plain_size(const struct loan *loan)
{
    uint64_t size = 0;

    for (size_t i = 0; i < loan->layout.extent_count; i++)
        if (is_plain(loan, &loan->layout.extents[i]))
            size += loan->layout.extents[i].size;
    return size;
}

static shunt_status take_room(struct loan *loan, uint64_t size, struct copy_limits limits)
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
    loan->copy = (struct plain_copy){spare_take(size), size, limits.budget};
    if (!loan->copy.bytes)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "its %" PRIu64 " bytes of bulk must be copied, and the sender is out of "
                           "memory. %s",
                           size, remedy);
    return SHUNT_OK;
}

static shunt_status fill_copy(const struct loan *loan, struct layout *layout)
{
    static const struct run heap;
    uint8_t *out = loan->copy.bytes;
    const uint8_t *end = out + loan->copy.size;
    shunt_status status = SHUNT_OK;

    for (size_t i = 0; i < loan->layout.extent_count && status == SHUNT_OK; i++) {
        const struct extent *extent = &loan->layout.extents[i];

        if (extent->size <= (size_t)(end - out) && is_plain(loan, extent)) {
            status = layout_append(layout, &heap, (uintptr_t)out, extent->size);
            out = mempcpy(out, (const void *)extent->address, extent->size);
        } else {
            status = layout_append(layout, &loan->layout.runs[extent->run], extent->address,
                                   extent->size);
        }
    }
    return status;
}

shunt_status loan_copy_plain(struct loan *loan, struct copy_limits limits)
{
    uint64_t size = loan ? plain_size(loan) : 0;
    struct layout layout = {0};

    if (size == 0)
        return SHUNT_OK;

    shunt_status status = take_room(loan, size, limits);
    if (status == SHUNT_OK)
        status = fill_copy(loan, &layout);
    layout_release(&loan->layout);
    loan->layout = layout;
    return status;
}

void loan_free_copy(struct loan *loan)
{
    if (loan->copy.budget)
        atomic_budget_give(loan->copy.budget, loan->copy.size);
    spare_give(loan->copy.bytes, loan->copy.size);
}
