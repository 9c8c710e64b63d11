#include "codec/walk.h"

uint8_t *walk_fields(struct walk *walk, const shunt_message_type *type, uint8_t *p, uint8_t *end,
                     unsigned depth)
{
    while (p && p < end && depth <= SHUNT_MAX_DEPTH) {
        shunt_varint key = shunt_get_varint(p);
        const shunt_field *field = type ? type_find_field(type, (uint32_t)key.value >> 3) : NULL;
        unsigned wire = key.value & 7;

        if (!key.next || key.next > end || key.value > UINT32_MAX || wire > WIRE_FIXED32)
            return NULL;
        if (wire == WIRE_GROUP_END)
            return key.next;
        if (wire == WIRE_SIZED)
            p = walk->sized(walk, field, key.next, end, depth);
        else if (wire == WIRE_GROUP)
            p = walk_fields(walk, field && field->kind == SHUNT_KIND_GROUP ? field->message : NULL,
                            key.next, end, depth + 1);
        else if (wire == WIRE_VARINT)
            p = shunt_get_varint(key.next).next;
        else
            p = key.next + (wire == WIRE_FIXED64 ? 8 : 4);
    }
    return p == end ? p : NULL;
}
