/* A deep copy is an encoding, decoded in place: one walk less to keep true to the format. */
#include "codec/codec.h"

shunt_status shunt_message_copy(const shunt_message_type *type, const void *message,
                                shunt_arena *arena, const void **copy)
{
    size_t size = shunt_message_encoded_size(type, message);

    *copy = NULL;
    if (size == SIZE_MAX)
        return SHUNT_INVALID_ARGUMENT;

    uint8_t *bytes = arena_alloc(arena, size + SHUNT_DECODE_SLACK);
    if (!bytes)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "cannot copy %s: out of memory", type->name);
    codec_encode(type, message, bytes, size);
    memset(bytes + size, 0, SHUNT_DECODE_SLACK);
    return codec_decode_within(type, bytes, size, SIZE_MAX, NULL, arena, copy);
}
