/* Measures the bulk that lies in an encoding, ahead of decoding it. */
#include "codec/fields.h"

struct tally {
    uint64_t size, alignment;
};

static uint8_t *scan(struct tally *tally, const shunt_message_type *type, uint8_t *p, uint8_t *end,
                     unsigned depth);

static uint8_t *scan_sized(struct tally *tally, const shunt_field *field, uint8_t *p, uint8_t *end,
                           unsigned depth)
{
    shunt_varint size = shunt_get_size(p, end);

    if (!size.next)
        return NULL;
    if (field && field->kind == SHUNT_KIND_BULK)
        tally->size += (size.value + tally->alignment - 1) & ~(tally->alignment - 1);
    else if (field && field->kind == SHUNT_KIND_MESSAGE &&
             (field->message->flags & SHUNT_TYPE_HAS_BULK))
        scan(tally, field->message, size.next, size.next + size.value, depth + 1);
    return size.next + size.value;
}

/* Reads up to `end`, or to just after the end of a group. NULL if the encoding is malformed. */
static uint8_t *scan(struct tally *tally, const shunt_message_type *type, uint8_t *p, uint8_t *end,
                     unsigned depth)
{
    while (p && p < end && depth <= SHUNT_MAX_DEPTH) {
        shunt_varint key = shunt_get_varint(p);
        const shunt_field *field = type ? type_find_field(type, (uint32_t)key.value >> 3) : NULL;
        unsigned wire = key.value & 7;

        if (!key.next || key.next > end || wire > WIRE_FIXED32)
            return NULL;
        if (wire == WIRE_GROUP_END)
            return key.next;
        if (wire == WIRE_SIZED)
            p = scan_sized(tally, field, key.next, end, depth);
        else if (wire == WIRE_GROUP)
            p = scan(tally, field && field->kind == SHUNT_KIND_GROUP ? field->message : NULL,
                     key.next, end, depth + 1);
        else if (wire == WIRE_VARINT)
            p = shunt_get_varint(key.next).next;
        else
            p = key.next + (wire == WIRE_FIXED64 ? 8 : 4);
    }
    return p == end ? p : NULL;
}

uint64_t codec_inline_bulk_size(const shunt_message_type *type, shunt_bytes encoding,
                                uint64_t alignment)
{
    struct tally tally = {.alignment = alignment};
    uint8_t *start = (uint8_t *)encoding.data;

    scan(&tally, type, start, start + encoding.size, 0);
    return tally.size;
}
