/* Sources and sinks in host memory. A region lasts, as one does while a lane has keys to it. */
#include "fuzz/plugins/plugin_rig.h"

enum kind {
    KIND_PLAIN,
    KIND_REGION,      /* the program's */
    KIND_TWO_REGIONS, /* its segments take turns */
    KIND_OWN_REGION,  /* Shunt's, which no peer may share */
};

enum {
    GAP = 64, /* before and after each segment */
    REGION_SIZE = BUFFER_SIZE_MAX + (SHUNT_SPAN_MAX + 1) * GAP,
};

static uint8_t source_regions[PIECES][2][REGION_SIZE], sink_regions[PIECES][2][REGION_SIZE];

static shunt_allocation region_at(uint8_t *base, enum kind kind)
{
    return (shunt_allocation){base, REGION_SIZE,
                              .region = (uintptr_t)base + (kind == KIND_OWN_REGION),
                              .is_shareable = kind != KIND_OWN_REGION};
}

static void make(struct buffer *buffer, unsigned shape, size_t size,
                 uint8_t regions[2][REGION_SIZE])
{
    size_t count = buffer->span.count = shape_segments(shape, size);
    size_t extent = size + (count + 1) * GAP;
    enum kind kind = shape_kind(shape);

    if (kind == KIND_PLAIN)
        buffer->block = memset(copy_exactly((shunt_bytes){0}, extent), SECRET_BYTE, extent);
    for (size_t i = 0; i < count; i++) {
        uint8_t *base =
            kind == KIND_PLAIN ? buffer->block : regions[kind == KIND_TWO_REGIONS && i % 2];
        size_t from = i * size / count;

        buffer->segments[i] =
            (shunt_segment){base + from + (i + 1) * GAP, (i + 1) * size / count - from};
        buffer->allocations[i] = kind == KIND_PLAIN ? (shunt_allocation){0} : region_at(base, kind);
    }
}

void memory_make_source(struct buffer *source, unsigned shape, unsigned piece)
{
    if (source_regions[0][0][0] != SECRET_BYTE)
        memset(source_regions, SECRET_BYTE, sizeof source_regions);
    make(source, shape, shape_size(shape), source_regions[piece]);
}

void memory_make_sink(struct buffer *sink, unsigned shape, size_t size, unsigned piece)
{
    make(sink, shape, size, sink_regions[piece]);
}

void memory_copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
}
