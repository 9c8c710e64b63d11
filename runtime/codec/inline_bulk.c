/* Measures the bulk that lies in an encoding, ahead of decoding it. */
#include "codec/walk.h"

struct tally {
    struct walk walk;
    uint64_t size, alignment;
};

static uint8_t *count_sized(struct walk *walk, const shunt_field *field, uint8_t *p, uint8_t *end,
                            unsigned depth)
{
    struct tally *tally = container_of(walk, struct tally, walk);
    shunt_varint size = shunt_get_size(p, end);

    if (!size.next)
        return NULL;
    if (field && field->kind == SHUNT_KIND_BULK)
        tally->size += (size.value + tally->alignment - 1) & ~(tally->alignment - 1);
    else if (field && field->kind == SHUNT_KIND_MESSAGE &&
             (field->message->flags & SHUNT_TYPE_HAS_BULK))
        walk_fields(walk, field->message, size.next, size.next + size.value, depth + 1);
    return size.next + size.value;
}

uint64_t codec_inline_bulk_size(const shunt_message_type *type, shunt_bytes encoding,
                                uint64_t alignment)
{
    struct tally tally = {{count_sized}, .alignment = alignment};
    uint8_t *start = (uint8_t *)encoding.data;

    walk_fields(&tally.walk, type, start, start + encoding.size, 0);
    return tally.size;
}
