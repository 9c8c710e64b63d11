#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <shunt/wire.h>

#include "common/cli/base64.h"
#include "common/cli/fail.h"
#include "common/messages/input.h"
#include "common/messages/mapping.h"

static const char *place_text(shunt_arena *arena, const struct place *place)
{
    if (!place)
        return "";

    const char *outer = place_text(arena, place->outer);
    return place->key ? format_text(arena, "%s.%s", outer, printable(shunt_str_of(place->key)))
                      : format_text(arena, "%s[%zu]", outer, place->index);
}

void refuse_json(const struct reader *reader, const struct place *place, const char *format, ...)
{
    char why[4096];
    va_list args;

    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    fail(EXIT_USAGE, "%s%s%s: %s", reader->source, place ? ", at " : "",
         place_text(reader->arena, place), why);
}

static _Noreturn void refuse_value(const struct reader *reader, json_object *json,
                                   const struct field *field, const struct place *place)
{
    refuse_json(reader, place, "%.80s is no %s%s",
                printable(shunt_str_of(json_object_to_json_string(json))), field_type_name(field),
                field->kind == SHUNT_KIND_BYTES || field->kind == SHUNT_KIND_BULK ? " in base64"
                                                                                  : "");
}

/* ---- Numbers. Each may also be written as a string. ---- */

static bool is_string(json_object *json)
{
    return json_object_is_type(json, json_type_string);
}

const char *string_of(json_object *json)
{
    const char *text = is_string(json) ? json_object_get_string(json) : NULL;

    return text && strlen(text) == (size_t)json_object_get_string_len(json) ? text : NULL;
}

/* NULL unless it is written as a number. The parser keeps a fraction's own digits. */
static const char *numeral_of(json_object *json)
{
    bool is_number =
        json_object_is_type(json, json_type_int) || json_object_is_type(json, json_type_double);
    const char *text = is_number ? json_object_get_string(json) : string_of(json);

    return text && is_json_numeral(text) ? text : NULL;
}

static bool append_digit(uint64_t *number, char digit)
{
    return !__builtin_mul_overflow(*number, 10, number) &&
           !__builtin_add_overflow(*number, digit - '0', number);
}

/* Digit by digit, since a double would round it. */
static bool parse_magnitude(const char *text, uint64_t *magnitude)
{
    static const char digits[] = "0123456789";
    const char *point = text + strspn(text, digits);
    const char *end = *point == '.' ? point + 1 + strspn(point + 1, digits) : point;
    long exponent = *end ? strtol(end + 1, NULL, 10) : 0;

    if (exponent <= INT32_MIN || exponent >= INT32_MAX)
        return false;

    int64_t whole_digits = (int64_t)(point - text) + exponent;
    for (*magnitude = 0; text < end; text++)
        if (text != point && !(whole_digits-- > 0 ? append_digit(magnitude, *text) : *text == '0'))
            return false;
    for (; whole_digits > 0 && *magnitude > 0; whole_digits--)
        if (!append_digit(magnitude, '0'))
            return false;
    return true;
}

static bool read_integer(json_object *json, size_t size, bool is_signed, void *value)
{
    const char *text = numeral_of(json);
    uint64_t most = UINT64_MAX >> (64 - 8 * size + is_signed), magnitude;
    bool is_negative = text && *text == '-';

    if (!text || !parse_magnitude(text + is_negative, &magnitude) ||
        magnitude > (is_negative ? (is_signed ? most + 1 : 0) : most))
        return false;
    magnitude = is_negative ? 0 - magnitude : magnitude;
    memcpy(value, &magnitude, size);
    return true;
}

static bool read_real(json_object *json, bool is_float, void *value)
{
    const char *text = numeral_of(json), *name = string_of(json) ? string_of(json) : "";
    double real = strcmp(name, "NaN") == 0         ? NAN
                  : strcmp(name, "Infinity") == 0  ? INFINITY
                  : strcmp(name, "-Infinity") == 0 ? -INFINITY
                                                   : 0;

    if (text) {
        real = is_float ? strtof(text, NULL) : strtod(text, NULL);
        if (isinf(real))
            return false;
    }
    if (is_float)
        *(float *)value = (float)real;
    else
        *(double *)value = real;
    return text || real != 0;
}

static bool read_enum(json_object *json, const struct field *field, int32_t *value)
{
    if (!json)
        return field_takes_null(field);

    const char *name = string_of(json);
    bool is_number = read_integer(json, sizeof *value, true, value);
    EACH (known, field->enumeration->descriptor->values) {
        if (is_number ? known->number == *value : name && strcmp(known->name.data, name) == 0) {
            *value = known->number;
            return true;
        }
    }
    return is_number && !field->enumeration->is_closed;
}

/*
 * Whether it is the name or number of an enum's value that the schema lacks, and may be left out.
 */
static bool is_ignored(const struct reader *reader, json_object *json, const struct field *field)
{
    int32_t number;

    return reader->ignores_unknown && field->enumeration && !read_enum(json, field, &number) &&
           (is_string(json) || read_integer(json, sizeof number, true, &number));
}

/* ---- Text and bytes ---- */

static bool read_string(const struct reader *reader, json_object *json, shunt_str *value)
{
    size_t size = (size_t)json_object_get_string_len(json);

    if (!is_string(json))
        return false;
    *value = (shunt_str){
        memcpy(allocate_in(reader->arena, size + 1, 1), json_object_get_string(json), size), size};
    return shunt_is_utf8(value->data, size);
}

static bool read_base64(const struct reader *reader, json_object *json, shunt_bytes *value)
{
    shunt_str text = {json_object_get_string(json), (size_t)json_object_get_string_len(json)};

    return is_string(json) && base64_decode(text, allocate_in(reader->arena, text.size, 1), value);
}

static bool read_scalar(const struct reader *reader, json_object *json, const struct field *field,
                        void *value)
{
    shunt_bytes bytes;

    switch (field->kind) {
    case SHUNT_KIND_DOUBLE:
    case SHUNT_KIND_FLOAT:
        return read_real(json, field->kind == SHUNT_KIND_FLOAT, value);
    case SHUNT_KIND_INT64:
    case SHUNT_KIND_SINT64:
    case SHUNT_KIND_SFIXED64:
        return read_integer(json, 8, true, value);
    case SHUNT_KIND_UINT64:
    case SHUNT_KIND_FIXED64:
        return read_integer(json, 8, false, value);
    case SHUNT_KIND_UINT32:
    case SHUNT_KIND_FIXED32:
        return read_integer(json, 4, false, value);
    case SHUNT_KIND_BOOL:
        *(bool *)value = json_object_get_boolean(json);
        return json_object_is_type(json, json_type_boolean);
    case SHUNT_KIND_ENUM:
        return read_enum(json, field, value);
    case SHUNT_KIND_STRING:
        return read_string(reader, json, value);
    case SHUNT_KIND_BYTES:
        return read_base64(reader, json, value);
    case SHUNT_KIND_BULK:
        if (!read_base64(reader, json, &bytes))
            return false;
        *(shunt_bulk *)value = shunt_bulk_of(bytes.data, bytes.size);
        return true;
    default:
        return read_integer(json, 4, true, value);
    }
}

/* ---- Fields and messages ---- */

static void add_value(const struct reader *reader, json_object *json, struct message *message,
                      const struct field *field, const struct place *place)
{
    if (is_ignored(reader, json, field))
        return;

    void *value = message_add(reader->arena, message, field);
    if (field->type)
        read_message_json(reader, json, value, place);
    else if (!read_scalar(reader, json, field, value))
        refuse_value(reader, json, field, place);
}

static void add_entry(const struct reader *reader, json_object *json, struct message *entry,
                      const struct place *place)
{
    const struct field *key = &entry->type->fields[0];
    bool is_true = strcmp(place->key, "true") == 0;
    bool is_bool = key->kind == SHUNT_KIND_BOOL && (is_true || strcmp(place->key, "false") == 0);
    json_object *name =
        must(is_bool ? json_object_new_boolean(is_true) : json_object_new_string(place->key));

    add_value(reader, name, entry, key, place);
    json_object_put(name);
    add_value(reader, json, entry, key + 1, place);
}

/* The text has been checked for equal keys, but a number has many spellings. */
static void check_key_is_new(const struct reader *reader, const struct message *entry,
                             json_object *seen, const struct place *place)
{
    json_object *key =
        field_json(&(struct writer){.schema = reader->schema}, entry, entry->type->fields);

    if (json_object_object_get_ex(seen, json_line(key), NULL))
        refuse_json(reader, place, "the key %s is given already", json_line(key));
    json_set(seen, json_line(key), NULL);
    json_object_put(key);
}

static void read_map(const struct reader *reader, json_object *json, struct message *message,
                     const struct field *field, const struct place *outer)
{
    const struct field *parts = field->type->fields;
    json_object *seen = must(json_object_new_object());

    json_object_object_foreach (json, key, value) {
        struct place place = {outer, key, 0};

        if (is_ignored(reader, value, &parts[1]))
            continue;

        struct message *entry = message_add(reader->arena, message, field);
        add_entry(reader, value, entry, &place);
        if (parts[0].kind != SHUNT_KIND_STRING)
            check_key_is_new(reader, entry, seen, &place);
    }
    json_object_put(seen);
}

void read_field_json(const struct reader *reader, json_object *json, struct message *message,
                     const struct field *field, const struct place *place)
{
    if (!field->is_repeated) {
        add_value(reader, json, message, field, place);
    } else if (!json_object_is_type(json,
                                    field_is_map(field) ? json_type_object : json_type_array)) {
        refuse_json(reader, place, "%s must be %s", field->name,
                    field_is_map(field) ? "an object" : "an array");
    } else if (field_is_map(field)) {
        read_map(reader, json, message, field, place);
    } else {
        for (size_t i = 0; i < json_object_array_length(json); i++)
            add_value(reader, json_object_array_get_idx(json, i), message, field,
                      &(struct place){place, NULL, i});
    }
}

static void check_alone(const struct reader *reader, const struct message *message,
                        const struct field *field, const struct place *place)
{
    const struct field *rival = message_rival(message, field);

    if (rival)
        refuse_json(reader, place, "%s is given already, and the two are a oneof", rival->name);
}

static void check_one_name(const struct reader *reader, json_object *json, const struct type *type,
                           const struct field *field, const struct place *place)
{
    const char *other = strcmp(place->key, field->name) == 0 ? field->json_name : field->name;

    if (strcmp(place->key, other) != 0 && type_find(type, other) == field &&
        json_object_object_get_ex(json, other, NULL))
        refuse_json(reader, place, "that field is also given as %s", other);
}

static bool is_absent(const struct reader *reader, json_object *json, const struct field *field)
{
    if (field->is_repeated)
        return !json;
    return json ? is_ignored(reader, json, field) : !field_takes_null(field);
}

static _Noreturn void refuse_member(const struct reader *reader, const struct type *type,
                                    const struct place *place)
{
    const char *names = "";

    for (size_t i = 0; i < type->field_count && i < 20; i++)
        names =
            format_text(reader->arena, "%s%s%s", names, i ? ", " : "", type->fields[i].json_name);
    refuse_json(reader, place, "%s has no such field; it has %s%s", type->codec.name,
                *names ? names : "none", type->field_count > 20 ? " and more" : "");
}

void read_members(const struct reader *reader, json_object *json, struct message *message,
                  const char *skipped, const struct place *outer)
{
    if (!json_object_is_type(json, json_type_object))
        refuse_json(reader, outer, "a %s must be an object", message->type->codec.name);
    json_object_object_foreach (json, key, value) {
        const struct field *field = type_find(message->type, key);
        struct place place = {outer, key, 0};

        if ((skipped && strcmp(key, skipped) == 0) || (!field && reader->ignores_unknown))
            continue;
        if (!field)
            refuse_member(reader, message->type, &place);
        check_one_name(reader, json, message->type, field, &place);
        if (is_absent(reader, value, field))
            continue;
        check_alone(reader, message, field, &place);
        read_field_json(reader, value, message, field, &place);
    }
}

void read_message_json(const struct reader *reader, json_object *json, struct message *message,
                       const struct place *place)
{
    if (!read_well_known(reader, json, message, place))
        read_members(reader, json, message, NULL, place);
}
