#include "memory/layout.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "memory/regions.h"

/* The array, with room for one more; or NULL, and it stays as it is. */
static void *with_room(void *items, size_t count, size_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    items = realloc(items, (2 * count + 1) * item_size);
    if (items)
        *capacity = 2 * count + 1;
    return items;
}

static bool is_same_allocation(const shunt_allocation *a, const shunt_allocation *b)
{
    return a->base == b->base && a->region == b->region;
}

/* How many runs have an allocation that begins at or before `data`. */
static size_t runs_up_to(const struct layout *layout, const void *data)
{
    size_t low = 0, high = layout->run_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if ((uintptr_t)layout->runs[layout->by_base[middle]].allocation.base <= (uintptr_t)data)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The indexes follow the runs in one block. */
static bool make_room_for_run(struct layout *layout)
{
    size_t count = layout->run_count, capacity = 2 * count + 1;

    if (count < layout->run_capacity)
        return true;

    struct run *runs = realloc(layout->runs, capacity * (sizeof *runs + sizeof *layout->by_base));
    if (!runs)
        return false;
    layout->by_base = memmove(runs + capacity, runs + count, count * sizeof *layout->by_base);
    layout->runs = runs;
    layout->run_capacity = capacity;
    return true;
}

/*
 * Looks only at the latest run of that allocation, so that values with an event each do not make
 * the search long. SIZE_MAX when out of memory.
 */
static size_t find_or_add_run(struct layout *layout, const struct run *run)
{
    size_t at = runs_up_to(layout, run->allocation.base);
    const struct run *known = at > 0 ? &layout->runs[layout->by_base[at - 1]] : NULL;

    if (known && is_same_allocation(&known->allocation, &run->allocation) &&
        known->ready == run->ready && known->remote == run->remote)
        return layout->by_base[at - 1];
    if (!make_room_for_run(layout))
        return SIZE_MAX;
    memmove(layout->by_base + at + 1, layout->by_base + at,
            (layout->run_count - at) * sizeof *layout->by_base);
    layout->by_base[at] = layout->run_count;
    layout->runs[layout->run_count] = *run;
    regions_hold(&run->allocation);
    layout->has_devices |= run->allocation.device != SHUNT_HOST;
    return layout->run_count++;
}

shunt_status layout_append(struct layout *layout, const struct run *run, uintptr_t address,
                           uint64_t size)
{
    struct extent *extents =
        with_room(layout->extents, layout->extent_count, &layout->extent_capacity, sizeof *extents);
    struct extent next = {address, layout->size, size, SIZE_MAX};

    if (extents) {
        layout->extents = extents;
        next.run = find_or_add_run(layout, run);
    }
    if (!extents || next.run == SIZE_MAX)
        return error_no_memory();
    if (size > INT64_MAX - layout->size)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "bulk cannot have 2^63 bytes or more");

    struct extent *last = layout->extent_count ? &extents[layout->extent_count - 1] : NULL;
    if (last && last->run == next.run && last->address + last->size == address)
        last->size += size;
    else
        extents[layout->extent_count++] = next;
    layout->size += size;
    return SHUNT_OK;
}

/* Asking the process's table takes a lock, and a GPU's driver longer still. */
static void find_allocation(const struct layout *layout, const void *data,
                            shunt_allocation *allocation)
{
    size_t at = runs_up_to(layout, data);
    const shunt_allocation *known =
        at > 0 ? &layout->runs[layout->by_base[at - 1]].allocation : NULL;

    if (known && allocation_holds(known, data))
        *allocation = *known;
    else
        memory_find(data, allocation);
}

shunt_status layout_add(struct layout *layout, const void *data, uint64_t size, void *ready)
{
    bool was_on_device = false;

    if (size && !data)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "bulk that is not empty has a NULL address");
    for (const uint8_t *at = data; size > 0;) {
        struct run run = {.ready = ready};

        find_allocation(layout, at, &run.allocation);
        if (was_on_device && run.allocation.device == SHUNT_HOST)
            return shunt_error(SHUNT_INVALID_ARGUMENT,
                               "the bulk at %p runs past the end of its GPU allocation", data);
        was_on_device = run.allocation.device != SHUNT_HOST;

        uint64_t step = allocation_clip(&run.allocation, at, size);
        shunt_status status = layout_append(layout, &run, (uintptr_t)at, step);
        if (status != SHUNT_OK)
            return status;
        at += step;
        size -= step;
    }
    return SHUNT_OK;
}

shunt_status layout_add_value(struct layout *layout, const shunt_bulk *value)
{
    uint64_t end = layout->size + value->size;
    shunt_status status = SHUNT_OK;

    if (!value->segment_count)
        return layout_add(layout, value->data, value->size, value->ready);
    for (size_t i = 0; i < value->segment_count && status == SHUNT_OK; i++)
        status = layout_add(layout, value->segments[i].data, value->segments[i].size, value->ready);
    if (status == SHUNT_OK && layout->size != end)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a bulk's size is not the sum of its segments");
    return status;
}

void layout_release(struct layout *layout)
{
    for (size_t i = 0; i < layout->run_count; i++)
        regions_put(&layout->runs[i].allocation);
    free(layout->extents);
    free(layout->runs);
    *layout = (struct layout){0};
}

static const struct extent *extent_at(const struct layout *layout, uint64_t offset)
{
    size_t low = 0, high = layout->extent_count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (layout->extents[middle].start <= offset)
            low = middle;
        else
            high = middle;
    }
    return &layout->extents[low];
}

static bool may_share_span(const struct run *a, const struct run *b)
{
    return a->allocation.device == b->allocation.device &&
           a->allocation.is_managed == b->allocation.is_managed && a->ready == b->ready &&
           a->remote == b->remote;
}

struct run *layout_view(const struct layout *layout, uint64_t offset, uint64_t size,
                        struct window *window)
{
    const struct extent *extent = extent_at(layout, offset);
    struct run *first = &layout->runs[extent->run];
    shunt_span *span = &window->span;

    *span = (shunt_span){window->segments, .allocation = first->allocation};
    for (; span->size < size && span->count < SHUNT_SPAN_MAX &&
           may_share_span(first, &layout->runs[extent->run]);
         extent++) {
        uint64_t skipped = offset + span->size - extent->start;
        size_t step = min_size(extent->size - skipped, size - span->size);

        window->allocations[span->count] = &layout->runs[extent->run].allocation;
        window->segments[span->count++] =
            (shunt_segment){(void *)(extent->address + skipped), step};
        span->size += step;
    }
    return first;
}

shunt_span window_span(const struct window *window, bool mixes)
{
    shunt_span span = window->span;

    if (mixes)
        return span;
    for (span.count = span.size = 0;
         span.count < window->span.count &&
         is_same_allocation(window->allocations[span.count], &span.allocation);)
        span.size += span.segments[span.count++].size;
    return span;
}

void layout_mark_ready(struct layout *layout, const void *event)
{
    for (size_t i = 0; i < layout->run_count; i++)
        if (layout->runs[i].ready == event)
            layout->runs[i].ready = NULL;
}

void window_shorten(struct window *window, uint64_t size)
{
    shunt_segment *segment = (shunt_segment *)window->span.segments;

    window->span.size = size;
    for (window->span.count = 1; segment->size < size; window->span.count++)
        size -= segment++->size;
    segment->size = size;
}

void window_advance(struct window *window, uint64_t size)
{
    shunt_segment *segment = (shunt_segment *)window->span.segments;

    window->span.size -= size;
    for (; size > 0 && segment->size <= size; window->span.count--)
        size -= segment++->size;
    if (size > 0)
        *segment = (shunt_segment){(const uint8_t *)segment->data + size, segment->size - size};
    window->span.segments = segment;
}

void window_of(struct window *window, const void *data, uint64_t size,
               const shunt_allocation *allocation)
{
    window->segments[0] = (shunt_segment){data, size};
    window->span = (shunt_span){window->segments, 1, size, *allocation};
    window->allocations[0] = &window->span.allocation;
}
