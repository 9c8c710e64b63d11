#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "fail.h"
#include "mapping.h"

enum {
    PRINTED_BULK_MAX = 64 << 20
};

static json_object *real_json(double value, bool is_float)
{
    if (isfinite(value))
        return json_real(value, is_float);
    return must(json_object_new_string(isnan(value) ? "NaN"
                                       : value > 0  ? "Infinity"
                                                    : "-Infinity"));
}

static json_object *base64_json(shunt_bytes bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *text = must(malloc(bytes.size / 3 * 4 + 4)), *end = text;

    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t count = bytes.size - at < 3 ? bytes.size - at : 3;
        uint32_t bits = 0;

        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *end++ = (char)(i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=');
    }

    json_object *json = json_text((shunt_str){text, (size_t)(end - text)});
    free(text);
    return json;
}

static json_object *bulk_json(const shunt_bulk *bulk, const struct field *field)
{
    if (bulk->size > PRINTED_BULK_MAX)
        fail(EXIT_FAILURE,
             "the reply's %s has %" PRIu64
             " bytes, and at most 64 MiB are printed; save it with --out",
             field->name, bulk->size);

    uint8_t *bytes = must(malloc(bulk->size + 1));
    shunt_status status = shunt_bulk_read(bulk, 0, shunt_bulk_of(bytes, bulk->size));
    json_object *json = status == SHUNT_OK ? base64_json(shunt_bytes_of(bytes, bulk->size)) : NULL;
    free(bytes);
    if (status != SHUNT_OK)
        fail_with_status(EXIT_STATUS_BASE + (int)status, status, shunt_last_error());
    return json;
}

static json_object *enum_json(const struct field *field, int32_t number)
{
    if (field_takes_null(field))
        return NULL;
    EACH (known, field->enumeration->descriptor->values)
        if (known->number == number)
            return json_text(known->name);
    return must(json_object_new_int(number));
}

/* 64-bit numbers are strings, since many readers of JSON would round them. */
static json_object *value_json(struct writer *writer, const struct field *field, const void *value)
{
    char text[24];

    switch (field->kind) {
    case SHUNT_KIND_MESSAGE:
    case SHUNT_KIND_GROUP:
        return message_json(writer, value);
    case SHUNT_KIND_DOUBLE:
        return real_json(*(const double *)value, false);
    case SHUNT_KIND_FLOAT:
        return real_json(*(const float *)value, true);
    case SHUNT_KIND_INT64:
    case SHUNT_KIND_SINT64:
    case SHUNT_KIND_SFIXED64:
        snprintf(text, sizeof text, "%" PRId64, *(const int64_t *)value);
        return must(json_object_new_string(text));
    case SHUNT_KIND_UINT64:
    case SHUNT_KIND_FIXED64:
        snprintf(text, sizeof text, "%" PRIu64, *(const uint64_t *)value);
        return must(json_object_new_string(text));
    case SHUNT_KIND_UINT32:
    case SHUNT_KIND_FIXED32:
        return must(json_object_new_int64(*(const uint32_t *)value));
    case SHUNT_KIND_BOOL:
        return must(json_object_new_boolean(*(const bool *)value));
    case SHUNT_KIND_ENUM:
        return enum_json(field, *(const int32_t *)value);
    case SHUNT_KIND_STRING:
        return json_text(*(const shunt_str *)value);
    case SHUNT_KIND_BYTES:
        return base64_json(*(const shunt_bytes *)value);
    case SHUNT_KIND_BULK:
        return bulk_json(value, field);
    default:
        return must(json_object_new_int(*(const int32_t *)value));
    }
}

static void add_entry(struct writer *writer, const struct message *entry, json_object *map)
{
    json_object *key = field_json(writer, entry, &entry->type->fields[0]);
    const char *text = key ? json_object_get_string(key) : "null";

    if (json_object_is_type(key, json_type_string) &&
        strlen(text) != (size_t)json_object_get_string_len(key))
        fail(EXIT_FAILURE, "a key of the reply's %s has a NUL, which cannot be printed",
             entry->type->codec.name);
    json_set(map, text, field_json(writer, entry, &entry->type->fields[1]));
    json_object_put(key);
}

json_object *field_json(struct writer *writer, const struct message *message,
                        const struct field *field)
{
    if (!field->is_repeated)
        return value_json(writer, field, message_get(message, field));

    json_object *json =
        must(field_is_map(field) ? json_object_new_object() : json_object_new_array());
    for (size_t i = 0; i < message_values(message, field)->count; i++) {
        if (field_is_map(field))
            add_entry(writer, message_value(message, field, i), json);
        else
            json_append(json, value_json(writer, field, message_value(message, field, i)));
    }
    return json;
}

void add_members(struct writer *writer, const struct message *message, json_object *object)
{
    const struct type *type = message->type;

    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++)
        if (message_values(message, field)->count > 0)
            json_set(object, field->json_name, field_json(writer, message, field));
}

json_object *message_json(struct writer *writer, const struct message *message)
{
    json_object *json;

    if (++writer->depth > 2 * SHUNT_MAX_DEPTH)
        fail(EXIT_FAILURE, "the reply is nested too deeply to be printed");
    if (!well_known_json(writer, message, &json))
        add_members(writer, message, json = must(json_object_new_object()));
    writer->depth--;
    return json;
}
