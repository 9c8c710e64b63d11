#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <shunt/wire.h>

#include "common/cli/base64.h"
#include "common/cli/fail.h"
#include "common/messages/mapping.h"

enum {
    PRINTED_BULK_MAX = 64 << 20
};

void refuse_reply(const char *name, const char *why)
{
    fail(EXIT_FAILURE, "JSON cannot express the reply: its %s %s", name, why);
}

static json_object *real_json(double value, bool is_float)
{
    if (isfinite(value))
        return json_real(value, is_float);
    return must(json_object_new_string(isnan(value) ? "NaN"
                                       : value > 0  ? "Infinity"
                                                    : "-Infinity"));
}

/* Only proto2 and editions let a string be anything else. */
static json_object *string_json(shunt_str text, const struct field *field)
{
    if (!shunt_is_utf8(text.data, text.size))
        refuse_reply(field->name, "is not UTF-8");
    return json_text(text);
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
    if (field_takes_null(field) && number == 0)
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
        return string_json(*(const shunt_str *)value, field);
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
        refuse_reply(entry->type->codec.name, "has a key with a NUL");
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

static void add_members(struct writer *writer, const struct message *message, json_object *object)
{
    const struct type *type = message->type;

    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        const struct values *values = message_values(message, field);

        if (values->count == 0 &&
            (!writer->emits_defaults || field->has_presence || values->is_taken))
            continue;
        if (json_object_object_get_ex(object, field->json_name, NULL))
            refuse_reply(field->name, "has the same name in JSON as another field");
        json_set(object, field->json_name, field_json(writer, message, field));
    }
}

/* A server sends neither case itself, but the bytes of an Any may be several encodings in a row. */
static void check_needs_no_merging(const struct message *message)
{
    const struct type *type = message->type;

    for (const struct field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        size_t count = message_values(message, field)->count;

        if (count > 1 && field->type && !field->is_repeated)
            refuse_reply(field->name, "comes in several parts, which this tool does not merge");
        if (count > 0 && field->descriptor->has_oneof_index &&
            message_rival(message, field) != field)
            refuse_reply(field->name, "is set beside another field of its oneof");
    }
}

json_object *message_json(struct writer *writer, const struct message *message)
{
    json_object *json;

    if (++writer->depth > 2 * SHUNT_MAX_DEPTH)
        fail(EXIT_FAILURE, "the reply is nested too deeply to be printed");
    check_needs_no_merging(message);
    if (!well_known_json(writer, message, &json))
        add_members(writer, message, json = must(json_object_new_object()));
    writer->depth--;
    return json;
}
