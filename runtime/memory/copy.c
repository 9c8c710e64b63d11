#include "memory/copy.h"

#include <string.h>

#include "base/compiler.h"
#include "memory/fences.h"
#include "memory/kinds.h"

/* The windows have one size. `ops` is NULL if both are the host's. */
static shunt_status copy_by_segment(const shunt_memory_ops *ops, struct window *to,
                                    struct window *from)
{
    shunt_status status = SHUNT_OK;

    while (status == SHUNT_OK && to->span.size > 0) {
        const shunt_segment *target = to->span.segments, *source = from->span.segments;
        size_t size = min_size(target->size, source->size);

        if (ops)
            status = ops->copy_now((void *)target->data, source->data, size);
        else
            memcpy((void *)target->data, source->data, size);
        window_advance(to, size);
        window_advance(from, size);
    }
    return status;
}

static shunt_status copy_window(struct window *to, struct window *from)
{
    shunt_device device = to->span.allocation.device != SHUNT_HOST ? to->span.allocation.device
                                                                   : from->span.allocation.device;
    const shunt_memory_ops *ops =
        device == SHUNT_HOST ? NULL : memory_kind(SHUNT_DEVICE_KIND(device));

    return ops && ops->copy_spans_now ? ops->copy_spans_now(&to->span, &from->span)
                                      : copy_by_segment(ops, to, from);
}

shunt_status copy_layout(const struct layout *to, const struct layout *from, uint64_t offset)
{
    shunt_status status = SHUNT_OK;
    struct window target, source;

    for (uint64_t done = 0; done < to->size && status == SHUNT_OK;) {
        layout_view(to, done, to->size - done, &target);
        layout_view(from, offset + done, target.span.size, &source);
        window_shorten(&target, source.span.size);
        done += source.span.size;
        status = copy_window(&target, &source);
    }
    return status;
}

static shunt_status lay_out_and_wait(struct layout *layout, const shunt_bulk *value)
{
    struct fences fences = {0};
    shunt_status status = layout_add_value(layout, value);

    if (status == SHUNT_OK)
        status = fences_capture(&fences, layout);
    if (status == SHUNT_OK)
        status = fences_await(layout);
    fences_release(&fences);
    return status;
}

static bool is_one_host_range(const shunt_bulk *value)
{
    return !value->segment_count && memory_is_at_hand(value);
}

shunt_status copy_value(const shunt_bulk *to, const shunt_bulk *from, uint64_t offset)
{
    struct layout target = {0}, source = {0};

    if (is_one_host_range(to) && is_one_host_range(from)) {
        memcpy((void *)to->data, (const uint8_t *)from->data + offset, to->size);
        return SHUNT_OK;
    }

    shunt_status status = lay_out_and_wait(&source, from);
    if (status == SHUNT_OK)
        status = lay_out_and_wait(&target, to);
    if (status == SHUNT_OK)
        status = copy_layout(&target, &source, offset);
    layout_release(&target);
    layout_release(&source);
    return status;
}
