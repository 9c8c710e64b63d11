/* Through the public functions, so decoding includes a copy of the input. */
#include "contender.h"
#include "shapes.shunt.h"

static const shunt_message_type *type;
static const void *held;
static shunt_arena *home, *scratch;

static bool hold(enum sample sample, const uint8_t *data, size_t size)
{
    static const shunt_message_type *const types[] = {&shapes_Tiny_type, &shapes_Inference_type,
                                                      &shapes_Maps_type, &shapes_Span_type};

    type = types[sample];
    if (!home) {
        home = shunt_arena_new();
        scratch = shunt_arena_new();
    }
    return home && scratch && shunt_message_decode(type, data, size, NULL, home, &held) == SHUNT_OK;
}

static size_t encode(uint8_t *out, size_t capacity, size_t times)
{
    size_t size = 0;

    while (times--) {
        if (shunt_message_encode(type, held, out, capacity, &size) != SHUNT_OK)
            return 0;
    }
    return size;
}

static bool decode(const uint8_t *data, size_t size, size_t times)
{
    for (const void *message; times--; shunt_arena_reset(scratch)) {
        if (shunt_message_decode(type, data, size, NULL, scratch, &message) != SHUNT_OK)
            return false;
    }
    return true;
}

const struct contender with_shunt = {"Shunt", hold, encode, decode};
