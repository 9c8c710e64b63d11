/* Through the public functions, so decoding includes a copy of the input. */
#include "contender.h"
#include "shapes.shunt.h"

static const shunt_message_type *type;
static const void *held[BATCH_MAX];
static shunt_arena *home, *scratch;

static bool hold(const struct batch *batch)
{
    static const shunt_message_type *const types[] = {&shapes_Tiny_type, &shapes_Inference_type,
                                                      &shapes_Maps_type, &shapes_Span_type};

    type = types[batch->sample];
    if (!home && (!(home = shunt_arena_new()) || !(scratch = shunt_arena_new())))
        return false;
    for (size_t i = 0; i < batch->count; i++) {
        if (shunt_message_decode(type, batch->data[i], batch->sizes[i], NULL, home, &held[i]))
            return false;
    }
    return true;
}

static bool encode(const struct batch *batch, size_t times, uint8_t *out, size_t capacity)
{
    size_t size;

    while (times--) {
        for (size_t i = 0; i < batch->count; i++) {
            if (shunt_message_encode(type, held[i], out, capacity, &size) ||
                size != batch->sizes[i])
                return false;
        }
    }
    return true;
}

static bool decode(const struct batch *batch, size_t times)
{
    const void *message;

    while (times--) {
        for (size_t i = 0; i < batch->count; i++) {
            if (shunt_message_decode(type, batch->data[i], batch->sizes[i], NULL, scratch,
                                     &message))
                return false;
            shunt_arena_reset(scratch);
        }
    }
    return true;
}

const struct contender with_shunt = {"Shunt", hold, encode, decode};
