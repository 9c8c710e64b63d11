#include "codec/bulk.h"

static bool messages_equal(const shunt_message_type *type, const void *a, const void *b,
                           unsigned depth);

static bool pieces_equal(struct pieces a, struct pieces b)
{
    if (a.size != b.size)
        return false;
    for (shunt_segment left; (left = pieces_next(&a, SIZE_MAX)).size;) {
        while (left.size) {
            shunt_segment right = pieces_next(&b, left.size);

            if (!right.size || memcmp(left.data, right.data, right.size) != 0)
                return false;
            left = (shunt_segment){(const uint8_t *)left.data + right.size, left.size - right.size};
        }
    }
    return true;
}

static bool values_equal(const shunt_field *field, const void *a, const void *b, unsigned depth)
{
    if (field->message)
        return messages_equal(field->message, a, b, depth + 1);
    if (kind_infos[field->kind].wire == WIRE_SIZED)
        return pieces_equal(pieces_of(field, a), pieces_of(field, b));
    return memcmp(a, b, kind_infos[field->kind].size) == 0;
}

/* A map that a program built may repeat a key, so counts alone prove nothing. */
static bool maps_equal(const shunt_field *field, const void *a, const void *b, unsigned depth)
{
    struct list_field left = field_values(field, a), right = field_values(field, b);
    size_t step = field->message->size;

    for (size_t i = 0; i < left.count; i++) {
        const void *entry = left.items + i * step, *other = shunt_map_find(field, b, entry);

        if (!other ||
            (shunt_map_find(field, a, entry) == entry && !values_equal(field, entry, other, depth)))
            return false;
    }
    for (size_t i = 0; i < right.count; i++) {
        if (!shunt_map_find(field, a, right.items + i * step))
            return false;
    }
    return true;
}

static bool fields_equal(const shunt_field *field, const void *a, const void *b, unsigned depth)
{
    struct list_field left = field_values(field, a), right = field_values(field, b);

    if (field->shape == SHUNT_SHAPE_MAP)
        return maps_equal(field, a, b, depth);
    if (left.count != right.count)
        return false;
    for (size_t i = 0, step = item_size(field); i < left.count; i++) {
        if (!values_equal(field, left.items + i * step, right.items + i * step, depth))
            return false;
    }
    return true;
}

static bool messages_equal(const shunt_message_type *type, const void *a, const void *b,
                           unsigned depth)
{
    const shunt_bytes *left = unknown_fields(type, a), *right = unknown_fields(type, b);

    if (a == b)
        return true;
    if (depth > SHUNT_MAX_DEPTH || left->size != right->size ||
        (left->size && memcmp(left->data, right->data, left->size) != 0))
        return false;
    for (size_t i = 0; i < type->field_count; i++) {
        if (!fields_equal(&type->fields[i], a, b, depth))
            return false;
    }
    return true;
}

bool shunt_message_equal(const shunt_message_type *type, const void *a, const void *b)
{
    return a && b ? messages_equal(type, a, b, 0) : a == b;
}
