/* The size of an encoding. Only this says why a message has none. */
#include "codec/bulk.h"
#include "codec/encoded.h"

#define INVALID SIZE_MAX

/* Far past any limit, yet far from overflow. */
#define SIZE_CAP (SIZE_MAX / 4)

static size_t measure_message(const shunt_message_type *type, const void *message,
                              struct shunt_detacher *detacher, unsigned depth);

static COLD size_t refuse(const shunt_message_type *type, const shunt_field *field, const char *why)
{
    shunt_error(SHUNT_INVALID_ARGUMENT, "cannot encode %s.%s: %s", type->name, field->name, why);
    return INVALID;
}

/* One string, bytes value or message, without its key. */
static size_t measure_value(const shunt_message_type *type, const shunt_field *field,
                            const void *value, struct shunt_detacher *detacher, unsigned depth)
{
    const struct sized_value *sized = value;
    size_t size;

    if (field->message) {
        if (depth == SHUNT_MAX_DEPTH)
            return refuse(type, field, "it is nested more than 100 deep, or is part of a cycle");
        size = measure_message(field->message, value, detacher, depth + 1);
        if (size == INVALID || field->kind == SHUNT_KIND_GROUP)
            return size;
    } else if (field->kind == SHUNT_KIND_BULK) {
        if (!bulk_is_consistent(value))
            return refuse(type, field, "its size is not the sum of its segments");
        if (!detacher && bulk_is_remote(value))
            return refuse(type, field, "its bytes are still with their sender; read them first");
        size = bulk_measure(detacher, value);
    } else {
        if (field->flags & SHUNT_FIELD_UTF8 && !shunt_is_utf8(sized->data, sized->size))
            return refuse(type, field, "it is not valid UTF-8; use bytes for binary data");
        size = sized->size;
    }
    return min_size(size, SIZE_CAP) + varint_size(size);
}

static size_t measure_field(const shunt_message_type *type, const shunt_field *field,
                            const void *message, struct shunt_detacher *detacher, unsigned depth)
{
    struct list_field values = field_values(field, message);
    size_t key = varint_size((uint64_t)field->number << 3), size;

    if (!values.count)
        return field->shape == SHUNT_SHAPE_REQUIRED
                   ? refuse(type, field, "it is required, but NULL")
                   : 0;
    if (!field->message && kind_infos[field->kind].wire != WIRE_SIZED) {
        size = encode_scalars_size(field->kind, values);
        return size +
               (field->flags & SHUNT_FIELD_PACKED ? key + varint_size(size) : key * values.count);
    }
    size = key * values.count * (field->kind == SHUNT_KIND_GROUP ? 2 : 1);
    for (size_t i = 0, step = item_size(field); i < values.count; i++) {
        size_t more = measure_value(type, field, values.items + i * step, detacher, depth);

        if (more == INVALID)
            return INVALID;
        size = min_size(size + more, SIZE_CAP);
    }
    return size;
}

static size_t measure_message(const shunt_message_type *type, const void *message,
                              struct shunt_detacher *detacher, unsigned depth)
{
    size_t size = unknown_fields(type, message)->size;

    if (unlikely(type->flags & SHUNT_TYPE_ENCODED) &&
        !(type = encoded_type_to_write(type, message)))
        return INVALID;
    for (size_t i = 0; i < type->field_count; i++) {
        size_t more = measure_field(type, &type->fields[i], message, detacher, depth);

        if (more == INVALID)
            return INVALID;
        size = min_size(size + more, SIZE_CAP);
    }
    return size;
}

shunt_status codec_measure(const shunt_message_type *type, const void *message,
                           struct shunt_detacher *detacher, size_t *size)
{
    size_t measured = measure_message(type, message, detacher, 0);

    if (measured == INVALID)
        return SHUNT_INVALID_ARGUMENT;
    *size = measured;
    return SHUNT_OK;
}

size_t shunt_message_encoded_size(const shunt_message_type *type, const void *message)
{
    size_t size = measure_message(type, message, NULL, 0);

    if (size <= SHUNT_MAX_ENCODED_SIZE)
        return size;
    if (size != INVALID)
        shunt_error(SHUNT_INVALID_ARGUMENT,
                    "cannot encode %s: its %zu bytes are past protobuf's limit of 2 GiB",
                    type->name, size);
    return SIZE_MAX;
}
