#include "memory/layout.h"

#include <stdlib.h>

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

static struct run *last_run(const struct layout *layout)
{
    return layout->run_count ? &layout->runs[layout->run_count - 1] : NULL;
}

static bool are_alike(const struct run *a, const struct run *b)
{
    return a->allocation.base == b->allocation.base &&
           a->allocation.region == b->allocation.region && a->ready == b->ready &&
           a->remote == b->remote;
}

static bool continue_or_begin(struct layout *layout, const struct run *run)
{
    if (last_run(layout) && are_alike(last_run(layout), run))
        return true;

    struct run *runs =
        with_room(layout->runs, layout->run_count, &layout->run_capacity, sizeof *runs);
    if (!runs)
        return false;
    layout->runs = runs;
    runs[layout->run_count++] = *run;
    regions_hold(&run->allocation);
    layout->has_devices |= run->allocation.device != SHUNT_HOST;
    return true;
}

shunt_status layout_append(struct layout *layout, const struct run *run, uintptr_t address,
                           uint64_t size)
{
    struct extent *extents =
        with_room(layout->extents, layout->extent_count, &layout->extent_capacity, sizeof *extents);

    if (extents)
        layout->extents = extents;
    if (!extents || !continue_or_begin(layout, run))
        return error_no_memory();
    if (size > INT64_MAX - layout->size)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "bulk cannot have 2^63 bytes or more");

    struct extent next = {address, layout->size, size, layout->run_count - 1};
    struct extent *last = layout->extent_count ? &extents[layout->extent_count - 1] : NULL;
    if (last && last->run == next.run && last->address + last->size == address)
        last->size += size;
    else
        extents[layout->extent_count++] = next;
    layout->size += size;
    return SHUNT_OK;
}

shunt_status layout_add(struct layout *layout, const void *data, uint64_t size, void *ready)
{
    bool was_on_device = false;

    if (size && !data)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "bulk that is not empty has a NULL address");
    for (const uint8_t *at = data; size > 0;) {
        const struct run *last = last_run(layout);
        struct run run = {.ready = ready};

        if (last && allocation_holds(&last->allocation, at))
            run.allocation = last->allocation;
        else
            memory_find(at, &run.allocation);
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

struct run *layout_view(const struct layout *layout, uint64_t offset, uint64_t size,
                        struct window *window)
{
    const struct extent *extent = extent_at(layout, offset);
    size_t run = extent->run;
    shunt_span *span = &window->span;

    *span = (shunt_span){window->segments, .allocation = layout->runs[run].allocation};
    for (; span->size < size && span->count < SHUNT_SPAN_MAX && extent->run == run; extent++) {
        uint64_t skipped = offset + span->size - extent->start;
        size_t step = min_size(extent->size - skipped, size - span->size);

        window->segments[span->count++] =
            (shunt_segment){(void *)(extent->address + skipped), step};
        span->size += step;
    }
    return &layout->runs[run];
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
}
