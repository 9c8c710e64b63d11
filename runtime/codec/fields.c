#include "codec/fields.h"

const char shunt_runs_generated_code_1 = 1;

const struct kind_info kind_infos[SHUNT_KIND_BULK + 1] = {
    [SHUNT_KIND_DOUBLE] = {WIRE_FIXED64, 8},
    [SHUNT_KIND_FLOAT] = {WIRE_FIXED32, 4},
    [SHUNT_KIND_INT64] = {WIRE_VARINT, 8},
    [SHUNT_KIND_UINT64] = {WIRE_VARINT, 8},
    [SHUNT_KIND_INT32] = {WIRE_VARINT, 4},
    [SHUNT_KIND_FIXED64] = {WIRE_FIXED64, 8},
    [SHUNT_KIND_FIXED32] = {WIRE_FIXED32, 4},
    [SHUNT_KIND_BOOL] = {WIRE_VARINT, sizeof(bool)},
    [SHUNT_KIND_STRING] = {WIRE_SIZED, sizeof(shunt_str)},
    [SHUNT_KIND_GROUP] = {WIRE_GROUP, 0},
    [SHUNT_KIND_MESSAGE] = {WIRE_SIZED, 0},
    [SHUNT_KIND_BYTES] = {WIRE_SIZED, sizeof(shunt_bytes)},
    [SHUNT_KIND_UINT32] = {WIRE_VARINT, 4},
    [SHUNT_KIND_ENUM] = {WIRE_VARINT, 4},
    [SHUNT_KIND_SFIXED32] = {WIRE_FIXED32, 4},
    [SHUNT_KIND_SFIXED64] = {WIRE_FIXED64, 8},
    [SHUNT_KIND_SINT32] = {WIRE_VARINT, 4},
    [SHUNT_KIND_SINT64] = {WIRE_VARINT, 8},
    [SHUNT_KIND_BULK] = {WIRE_SIZED, sizeof(shunt_bulk)},
};

const shunt_field *type_find_field(const shunt_message_type *type, uint32_t number)
{
    size_t low = 0, high = type->field_count;

    if (number - 1 < high && type->fields[number - 1].number == number)
        return &type->fields[number - 1];
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (type->fields[middle].number == number)
            return &type->fields[middle];
        if (type->fields[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

const char *shunt_enum_name(const shunt_enum_type *type, int32_t number)
{
    size_t low = 0, high = type->value_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (type->values[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low < type->value_count && type->values[low].number == number ? type->values[low].name
                                                                         : NULL;
}

static bool is_zero(const shunt_field *field, const void *value)
{
    if (field->message)
        return !load_pointer(value);
    if (field->kind == SHUNT_KIND_BULK)
        return ((const shunt_bulk *)value)->size == 0;
    if (kind_infos[field->kind].wire == WIRE_SIZED)
        return ((const struct sized_value *)value)->size == 0;
    return scalar_to_wire(field->kind, value) == 0;
}

static bool is_present(const shunt_field *field, const void *message)
{
    const void *value = member_at(message, field->offset);
    const void *aux = member_at(message, field->aux_offset);

    switch (field->shape) {
    case SHUNT_SHAPE_OPTIONAL:
        return *(const bool *)aux;
    case SHUNT_SHAPE_REQUIRED:
        return !field->message || load_pointer(value);
    case SHUNT_SHAPE_ONEOF:
        return shunt_load32(aux) == field->number;
    case SHUNT_SHAPE_ALWAYS:
        return true;
    default:
        return !is_zero(field, value);
    }
}

struct list_field field_values(const shunt_field *field, const void *message)
{
    void *value = member_at(message, field->offset);

    if (field_is_list(field))
        return *(const struct list_field *)value;
    if (!is_present(field, message))
        return (struct list_field){NULL, 0};
    if (field->message && !(value = load_pointer(value)))
        value = (void *)field->message->defaults;
    return (struct list_field){value, 1};
}
