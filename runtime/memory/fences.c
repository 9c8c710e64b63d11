#include "memory/fences.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "base/error.h"
#include "memory/kinds.h"

static bool make_room(struct fences *fences)
{
    void **events = realloc(fences->events, (fences->count + 1) * sizeof *events);

    if (events)
        fences->events = events;
    return events != NULL;
}

static bool is_own(const struct fences *fences, const void *event)
{
    for (size_t i = fences->count; i > 0; i--)
        if (fences->events[i - 1] == event)
            return true;
    return false;
}

/* Also for the later runs that have the same event. */
static shunt_status capture_ready(const shunt_memory_ops *ops, struct fences *fences,
                                  struct layout *layout, size_t first)
{
    void *ready = layout->runs[first].ready, *event = NULL;
    shunt_status status =
        make_room(fences) ? ops->capture_event(ready, layout->runs[first].allocation.device, &event)
                          : error_no_memory();

    if (status != SHUNT_OK)
        return status;
    fences->events[fences->count++] = event;
    for (size_t i = first; i < layout->run_count; i++)
        if (layout->runs[i].ready == ready)
            layout->runs[i].ready = event;
    return SHUNT_OK;
}

static bool is_unordered(const struct run *run)
{
    return run->allocation.device != SHUNT_HOST && !run->ready;
}

static size_t list_unordered(const struct layout *layout, shunt_device *devices)
{
    size_t count = 0;

    for (size_t i = 0; i < layout->run_count; i++) {
        size_t at = 0;

        while (at < count && devices[at] != layout->runs[i].allocation.device)
            at++;
        if (at == count && is_unordered(&layout->runs[i]))
            devices[count++] = layout->runs[i].allocation.device;
    }
    return count;
}

static shunt_status capture_default(const shunt_memory_ops *ops, struct fences *fences,
                                    struct layout *layout)
{
    shunt_device *devices =
        make_room(fences) ? calloc(layout->run_count + 1, sizeof *devices) : NULL;
    void *event = NULL;

    if (!devices)
        return error_no_memory();

    size_t count = list_unordered(layout, devices);
    shunt_status status = count ? ops->capture_default(devices, count, &event) : SHUNT_OK;
    free(devices);
    if (status != SHUNT_OK || !event)
        return status;
    fences->events[fences->count++] = event;
    for (size_t i = 0; i < layout->run_count; i++)
        if (is_unordered(&layout->runs[i]))
            layout->runs[i].ready = event;
    return SHUNT_OK;
}

static shunt_status capture(struct fences *fences, struct layout *layout)
{
    const shunt_memory_ops *ops = NULL;
    shunt_status status = SHUNT_OK;

    /* First, while the last error is still that of the failed question. */
    for (size_t i = 0; i < layout->run_count; i++)
        if (memory_check_known(&layout->runs[i].allocation) != SHUNT_OK)
            return SHUNT_UNAVAILABLE;
    ops = memory_kind(SHUNT_MEMORY_CUDA);
    if (!ops)
        return SHUNT_UNAVAILABLE;
    if (!ops->capture_event)
        return SHUNT_OK;
    for (size_t i = 0; i < layout->run_count && status == SHUNT_OK; i++)
        if (layout->runs[i].ready && !is_own(fences, layout->runs[i].ready))
            status = capture_ready(ops, fences, layout, i);
    return status == SHUNT_OK && layout->has_devices ? capture_default(ops, fences, layout)
                                                     : status;
}

shunt_status fences_capture(struct fences *fences, struct layout *layout)
{
    bool is_needed = layout->has_devices;

    for (size_t i = 0; i < layout->run_count; i++)
        is_needed |= layout->runs[i].ready != NULL;
    return unlikely(is_needed) ? capture(fences, layout) : SHUNT_OK;
}

shunt_status fences_await(struct layout *layout)
{
    shunt_status status = SHUNT_OK;

    for (size_t i = 0; i < layout->run_count && status == SHUNT_OK; i++) {
        void *event = layout->runs[i].ready;

        if (event) {
            status = memory_kind(SHUNT_MEMORY_CUDA)->await_now(event);
            layout_mark_ready(layout, event);
        }
    }
    return status;
}

void fences_release(struct fences *fences)
{
    while (fences->count)
        memory_kind(SHUNT_MEMORY_CUDA)->release_event(fences->events[--fences->count]);
    free(fences->events);
    fences->events = NULL;
}
