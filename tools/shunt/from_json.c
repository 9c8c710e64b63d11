#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <shunt/wire.h>

#include "fail.h"
#include "mapping.h"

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

/* NULL unless it is written as a decimal number. The parser keeps a fraction's own digits. */
static const char *numeral_of(json_object *json)
{
    const char *text = json_object_get_string(json);
    bool is_number =
        json_object_is_type(json, json_type_int) || json_object_is_type(json, json_type_double);

    if (!is_number &&
        (!is_string(json) || strlen(text) != (size_t)json_object_get_string_len(json)))
        return NULL;
    return *text && *text != '+' && !text[strspn(text, "0123456789+-.eE")] ? text : NULL;
}

/* Of what follows a numeral's digits, which may be nothing. */
static bool parse_exponent(const char *text, long *exponent)
{
    char *end;

    *exponent = 0;
    if (*text != 'e' && *text != 'E')
        return !*text;
    *exponent = strtol(text + 1, &end, 10);
    return end > text + 1 && !*end && *exponent > INT32_MIN && *exponent < INT32_MAX;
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
    long exponent;

    if (point == text || !parse_exponent(end, &exponent))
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
    const char *text = numeral_of(json),
               *name = is_string(json) ? json_object_get_string(json) : "";
    double real = strcmp(name, "NaN") == 0         ? NAN
                  : strcmp(name, "Infinity") == 0  ? INFINITY
                  : strcmp(name, "-Infinity") == 0 ? -INFINITY
                                                   : 0;
    char *end;

    if (text) {
        real = is_float ? strtof(text, &end) : strtod(text, &end);
        if (*end || isinf(real))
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
    EACH (known, field->enumeration->descriptor->values) {
        if (is_string(json) && strcmp(known->name.data, json_object_get_string(json)) == 0) {
            *value = known->number;
            return true;
        }
    }
    return read_integer(json, sizeof *value, true, value);
}

/* ---- Text and bytes ---- */

static bool read_string(const struct reader *reader, json_object *json, shunt_str *value)
{
    size_t size = (size_t)json_object_get_string_len(json);

    if (!is_string(json))
        return false;
    *value = (shunt_str){
        memcpy(allocate(reader->arena, size + 1, 1), json_object_get_string(json), size), size};
    return shunt_is_utf8(value->data, size);
}

static int sextet_of(char c)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const char *found = c ? strchr(digits, c == '-' ? '+' : c == '_' ? '/' : c) : NULL;

    return found ? (int)(found - digits) : -1;
}

/* Either alphabet, padded or not. */
static bool read_base64(const struct reader *reader, json_object *json, shunt_bytes *value)
{
    const char *text = json_object_get_string(json);
    size_t length = (size_t)json_object_get_string_len(json);
    uint8_t *out = allocate(reader->arena, length, 1);
    uint32_t bits = 0;

    for (int padding = 0; padding < 2 && length > 0 && text[length - 1] == '='; padding++)
        length--;
    *value = (shunt_bytes){out, 0};
    for (size_t i = 0; i < length; i++) {
        if (sextet_of(text[i]) < 0)
            return false;
        bits = (bits & 0xffff) << 6 | (uint32_t)sextet_of(text[i]);
        if (i % 4 > 0)
            out[value->size++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return is_string(json) && length % 4 != 1;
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
        json_object_object_foreach (json, key, value)
            add_entry(reader, value, message_add(reader->arena, message, field),
                      &(struct place){place, key, 0});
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
        refuse_json(reader, place, "%s is given already%s", rival->name,
                    rival == field ? "" : ", and the two are a oneof");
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

        if (skipped && strcmp(key, skipped) == 0)
            continue;
        if (!field)
            refuse_member(reader, message->type, &place);
        if (!value && (field->is_repeated || !field_takes_null(field)))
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
