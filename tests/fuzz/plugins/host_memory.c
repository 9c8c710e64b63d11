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
    SHAPES = 128,
};

/* Sources keep their bytes, so each shape has its own. */
static uint8_t *source_regions[SHAPES][2], sink_regions[PIECES][2][REGION_SIZE];

static shunt_allocation region_at(uint8_t *base, size_t size, enum kind kind)
{
    return (shunt_allocation){base, size, .region = (uintptr_t)base + (kind == KIND_OWN_REGION),
                              .is_shareable = kind != KIND_OWN_REGION};
}

static size_t extent_of(unsigned shape, size_t size)
{
    return size + (shape_segments(shape, size) + 1) * GAP;
}

static void lay_out(struct buffer *buffer, unsigned shape, size_t size,
                    const shunt_allocation homes[2], int filling)
{
    size_t count = buffer->span.count = shape_segments(shape, size);

    for (size_t i = 0; i < count; i++) {
        const shunt_allocation *home = &homes[shape_kind(shape) == KIND_TWO_REGIONS && i % 2];
        size_t from = i * size / count, length = (i + 1) * size / count - from;
        uint8_t *data = (uint8_t *)home->base + from + (i + 1) * GAP;

        buffer->segments[i] = (shunt_segment){memset(data, filling, length), length};
        buffer->allocations[i] = home->region ? *home : (shunt_allocation){0};
    }
}

static void *new_secrets(size_t size)
{
    void *bytes = malloc(size);

    REQUIRE(bytes);
    return memset(bytes, SECRET_BYTE, size);
}

void memory_make_source(struct buffer *source, unsigned shape)
{
    size_t size = shape_size(shape);
    uint8_t **regions = source_regions[shape % SHAPES];
    shunt_allocation homes[2] = {0};

    if (shape_kind(shape) == KIND_PLAIN)
        homes[0].base = source->block = new_secrets(extent_of(shape, size));
    for (size_t i = 0; i < 2 && shape_kind(shape) != KIND_PLAIN; i++) {
        regions[i] = regions[i] ? regions[i] : new_secrets(REGION_SIZE);
        homes[i] = region_at(regions[i], REGION_SIZE, shape_kind(shape));
    }
    lay_out(source, shape, size, homes, GRANTED_BYTE);
}

void memory_make_sink(struct buffer *sink, unsigned shape, size_t size, unsigned piece)
{
    shunt_allocation homes[2] = {0};

    if (shape_kind(shape) == KIND_PLAIN)
        homes[0].base = sink->block = new_secrets(extent_of(shape, size));
    for (size_t i = 0; i < 2 && shape_kind(shape) != KIND_PLAIN; i++)
        homes[i] = region_at(sink_regions[piece][i], REGION_SIZE, shape_kind(shape));
    lay_out(sink, shape, size, homes, 0);
}

void memory_read(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
}
