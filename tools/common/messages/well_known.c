/* The types of google.protobuf that JSON writes in forms of their own. */
#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <shunt/wire.h>

#include "common/cli/fail.h"
#include "common/messages/mapping.h"

#define PACKAGE "google.protobuf."
#define FIRST_SECOND INT64_C(-62135596800) /* of the year 1 */
#define LAST_SECOND INT64_C(253402300799)  /* of 9999 */
#define LONGEST_DURATION INT64_C(315576000000)
#define BLANKS " \t\r\n"
#define BILLION 1000000000

typedef void read_fn(const struct reader *reader, json_object *json, struct message *message,
                     const struct place *place);
typedef json_object *write_fn(struct writer *writer, const struct message *message);

/* ---- Times ---- */

/* Reads ".digits" if that is there. NULL for more than nine of them, or none. */
static const char *parse_nanos(const char *text, int32_t *nanos)
{
    size_t digits = *text == '.' ? strspn(text + 1, "0123456789") : 0;

    *nanos = 0;
    if (*text != '.')
        return text;
    for (size_t i = 0; i < 9; i++)
        *nanos = 10 * *nanos + (i < digits ? text[1 + i] - '0' : 0);
    return digits >= 1 && digits <= 9 ? text + 1 + digits : NULL;
}

static void set_time(const struct reader *reader, struct message *message, int64_t seconds,
                     int32_t nanos)
{
    *(int64_t *)message_add(reader->arena, message, &message->type->fields[0]) = seconds;
    *(int32_t *)message_add(reader->arena, message, &message->type->fields[1]) = nanos;
}

/* Whether the text starts like `pattern`, where 0 is any digit. strptime() takes much more. */
static bool has_shape(const char *text, const char *pattern)
{
    for (; *pattern; text++, pattern++)
        if (*pattern == '0' ? !isdigit((unsigned char)*text) : *text != *pattern)
            return false;
    return true;
}

static bool parse_timestamp(const char *text, int64_t *seconds, int32_t *nanos)
{
    struct tm parts = {0}, zone = {0};
    const char *rest = text && has_shape(text, "0000-00-00T00:00:00")
                           ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts)
                           : NULL;
    int day = parts.tm_mday;

    if (!rest || rest - text != 19 || parts.tm_sec > 59 || !(rest = parse_nanos(rest, nanos)))
        return false;
    if (strcmp(rest, "Z") != 0 &&
        (strlen(rest) != 6 || !strchr("+-", *rest) || !has_shape(rest + 1, "00:00") ||
         strptime(rest + 1, "%H:%M", &zone) != rest + 6))
        return false;
    *seconds = timegm(&parts) + (*rest == '-' ? 60L : -60L) * (zone.tm_hour * 60 + zone.tm_min);
    return parts.tm_mday == day && *seconds >= FIRST_SECOND && *seconds <= LAST_SECOND;
}

static void read_timestamp(const struct reader *reader, json_object *json, struct message *message,
                           const struct place *place)
{
    int64_t seconds;
    int32_t nanos;

    if (!parse_timestamp(string_of(json), &seconds, &nanos))
        refuse_json(reader, place, "a timestamp is written as \"2026-01-31T10:00:20.021Z\"");
    set_time(reader, message, seconds, nanos);
}

static void read_duration(const struct reader *reader, json_object *json, struct message *message,
                          const struct place *place)
{
    const char *text = string_of(json) ? string_of(json) : "", *rest = NULL;
    int sign = *text == '-' ? -1 : 1;
    int64_t seconds = 0;
    int32_t nanos = 0;
    char *end;

    if (isdigit((unsigned char)text[sign < 0])) {
        seconds = strtoll(text + (sign < 0), &end, 10);
        rest = parse_nanos(end, &nanos);
    }
    if (!rest || strcmp(rest, "s") != 0 || seconds > LONGEST_DURATION)
        refuse_json(reader, place, "a duration is written as \"1.5s\"");
    set_time(reader, message, sign * seconds, sign * nanos);
}

/* With 0, 3, 6 or 9 digits. */
static json_object *time_json(const char *whole, int32_t nanos, char unit)
{
    int digits = nanos % 1000 ? 9 : nanos % 1000000 ? 6 : nanos ? 3 : -1;
    char fraction[16], text[128];

    snprintf(fraction, sizeof fraction, ".%09d", nanos);
    snprintf(text, sizeof text, "%s%.*s%c", whole, digits + 1, fraction, unit);
    return must(json_object_new_string(text));
}

static json_object *timestamp_json(struct writer *writer, const struct message *message)
{
    time_t seconds = *(const int64_t *)message_get(message, &message->type->fields[0]);
    int32_t nanos = *(const int32_t *)message_get(message, &message->type->fields[1]);
    struct tm parts;
    char text[80];

    (void)writer;
    if (seconds < FIRST_SECOND || seconds > LAST_SECOND || nanos < 0 || nanos >= BILLION ||
        !gmtime_r(&seconds, &parts))
        refuse_reply(message->type->codec.name, "is out of range");
    snprintf(text, sizeof text, "%04d-%02d-%02dT%02d:%02d:%02d", parts.tm_year + 1900,
             parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
    return time_json(text, nanos, 'Z');
}

static json_object *duration_json(struct writer *writer, const struct message *message)
{
    int64_t seconds = *(const int64_t *)message_get(message, &message->type->fields[0]);
    int32_t nanos = *(const int32_t *)message_get(message, &message->type->fields[1]);
    bool is_negative = seconds < 0 || nanos < 0;
    char text[32];

    (void)writer;
    if (seconds < -LONGEST_DURATION || seconds > LONGEST_DURATION || nanos <= -BILLION ||
        nanos >= BILLION || (is_negative && (seconds > 0 || nanos > 0)))
        refuse_reply(message->type->codec.name, "is out of range, or has parts of either sign");
    snprintf(text, sizeof text, "%s%" PRId64, is_negative ? "-" : "",
             is_negative ? -seconds : seconds);
    return time_json(text, abs(nanos), 's');
}

/* ---- FieldMask ---- */

static void read_mask(const struct reader *reader, json_object *json, struct message *message,
                      const struct place *place)
{
    const char *at = string_of(json);

    if (!at || strpbrk(at, "_" BLANKS) || strstr(at, ",,") || *at == ',' ||
        (*at && at[strlen(at) - 1] == ','))
        refuse_json(reader, place, "a field mask is written as \"user.displayName,photo\"");
    for (size_t size; *at; at += size + (at[size] == ',')) {
        size = strcspn(at, ",");

        char *path = allocate_in(reader->arena, 2 * size + 1, 1), *end = path;
        for (size_t i = 0; i < size; i++) {
            if (isupper((unsigned char)at[i]))
                *end++ = '_';
            *end++ = (char)tolower((unsigned char)at[i]);
        }
        *(shunt_str *)message_add(reader->arena, message, message->type->fields) =
            shunt_str_of(path);
    }
}

/* Whether read_mask() would give this path back from its form in camel case. */
static bool has_json_form(shunt_str path)
{
    for (size_t i = 0; i < path.size; i++) {
        unsigned char c = (unsigned char)path.data[i];

        if (isupper(c) || strchr("," BLANKS, c) ||
            (c == '_' && !islower((unsigned char)path.data[i + 1])))
            return false;
    }
    return path.size > 0 && shunt_is_utf8(path.data, path.size);
}

static json_object *mask_json(struct writer *writer, const struct message *message)
{
    const struct field *paths = message->type->fields;
    char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));

    (void)writer;
    for (size_t i = 0; i < message_values(message, paths)->count; i++) {
        const shunt_str *path = message_value(message, paths, i);

        if (!has_json_form(*path))
            fail(EXIT_FAILURE,
                 "JSON cannot express the reply: its field mask's path \"%.80s\" would be read "
                 "back as another",
                 printable(*path));
        fputs(i ? "," : "", out);
        for (const char *at = path->data; *at; at++)
            fputc(*at == '_' ? toupper((unsigned char)*++at) : *at, out);
    }
    fclose(out);

    json_object *json = json_text((shunt_str){must(text), size});
    free(text);
    return json;
}

/* ---- Wrappers, Struct and ListValue stand for their one field; Value for one of its six. ---- */

static void read_only_field(const struct reader *reader, json_object *json, struct message *message,
                            const struct place *place)
{
    read_field_json(reader, json, message, message->type->fields, place);
}

static json_object *only_field_json(struct writer *writer, const struct message *message)
{
    return field_json(writer, message, message->type->fields);
}

/* Such a number is most likely an identifier, whose last digits matter. */
static bool is_rounded_integer(json_object *json)
{
    const char *text = json_object_get_string(json);
    size_t size = strspn(text, "-0123456789");
    char rounded[DBL_MAX_10_EXP + 4];

    if (text[size] && strcmp(text + size, ".0") != 0)
        return false;
    return (size_t)snprintf(rounded, sizeof rounded, "%.0f", strtod(text, NULL)) != size ||
           strncmp(rounded, text, size) != 0;
}

static void read_value(const struct reader *reader, json_object *json, struct message *message,
                       const struct place *place)
{
    static const size_t members[] = {
        [json_type_null] = 0,   [json_type_double] = 1,  [json_type_int] = 1,
        [json_type_string] = 2, [json_type_boolean] = 3, [json_type_object] = 4,
        [json_type_array] = 5};
    const struct field *field = &message->type->fields[members[json_object_get_type(json)]];

    if (json && field->kind == SHUNT_KIND_DOUBLE && is_rounded_integer(json))
        refuse_json(reader, place,
                    "a Value holds a double, which would round this integer; put it in quotes, or "
                    "give it an exponent to have it rounded");
    read_field_json(reader, json, message, field, place);
}

static json_object *value_json(struct writer *writer, const struct message *message)
{
    const struct field *fields = message->type->fields;

    if (*(const int32_t *)message_get(message, &fields[0]) != 0)
        refuse_reply(message->type->codec.name, "has a null_value other than NULL_VALUE");
    if (!isfinite(*(const double *)message_get(message, &fields[1])))
        refuse_reply(message->type->codec.name, "is NaN or infinite");
    for (size_t i = 0; i < message->type->field_count; i++)
        if (message->values[i].count > 0)
            return field_json(writer, message, &fields[i]);
    refuse_reply(message->type->codec.name, "has none of its fields set");
}

bool field_takes_null(const struct field *field)
{
    return strcmp(field_type_name(field), field->type ? PACKAGE "Value" : PACKAGE "NullValue") == 0;
}

/* ---- Any ---- */

static const struct form *form_of(const struct type *type);

static const struct type *type_at(const struct schema *schema, const char *url)
{
    return url && strchr(url, '/') ? schema_find(schema, strrchr(url, '/') + 1) : NULL;
}

/* For a type with a form of its own. */
static void read_any_value(const struct reader *reader, json_object *json, struct message *inner,
                           const struct place *place)
{
    json_object *value;

    if (!json_object_object_get_ex(json, "value", &value) ||
        (json_object_object_length(json) > 2 && !reader->ignores_unknown))
        refuse_json(reader, place,
                    "an Any that holds a %s has the keys \"@type\" and \"value\", and no others",
                    inner->type->codec.name);
    read_message_json(reader, value, inner, &(struct place){place, "value", 0});
}

static void read_any(const struct reader *reader, json_object *json, struct message *message,
                     const struct place *place)
{
    json_object *url = json_object_object_get(json, "@type");
    const struct type *type = type_at(reader->schema, string_of(url));

    if (json_object_is_type(json, json_type_object) && json_object_object_length(json) == 0)
        return;
    if (!type)
        refuse_json(reader, place,
                    "an Any needs an \"@type\" such as \"type.googleapis.com/pkg.Message\", of a "
                    "type from the method's own files");

    struct message *inner = message_new(reader->arena, type);
    if (form_of(type))
        read_any_value(reader, json, inner, place);
    else
        read_members(reader, json, inner, "@type", place);

    size_t size = shunt_message_encoded_size(&type->codec, inner);
    uint8_t *bytes = size == SIZE_MAX ? NULL : allocate_in(reader->arena, size, 1);
    if (!bytes || shunt_message_encode(&type->codec, inner, bytes, size, &size) != SHUNT_OK)
        refuse_json(reader, place, "%s", shunt_last_error());
    read_field_json(reader, url, message, &message->type->fields[0], place);
    *(shunt_bytes *)message_add(reader->arena, message, &message->type->fields[1]) =
        shunt_bytes_of(bytes, size);
}

static void add_contents(struct writer *writer, const struct type *type, shunt_bytes bytes,
                         json_object *any)
{
    shunt_arena *arena = must(shunt_arena_new());
    const void *inner;

    if (shunt_message_decode(&type->codec, bytes.size ? bytes.data : (const uint8_t *)"",
                             bytes.size, NULL, arena, &inner) != SHUNT_OK)
        fail(EXIT_FAILURE, "JSON cannot express the reply, because of an Any: %s",
             shunt_last_error());

    json_object *json = message_json(writer, inner);
    if (form_of(type)) {
        json_set(any, "value", json);
    } else {
        json_object_object_foreach (json, key, value)
            json_set(any, key, json_object_get(value));
        json_object_put(json);
    }
    shunt_arena_free(arena);
}

/* One of a type that is not known here keeps its bytes, under "@bytes". */
static json_object *any_json(struct writer *writer, const struct message *message)
{
    const struct field *fields = message->type->fields;
    const shunt_str *url = message_get(message, &fields[0]);
    const shunt_bytes *bytes = message_get(message, &fields[1]);
    json_object *json = must(json_object_new_object());

    if (url->size == 0 && bytes->size > 0)
        refuse_reply(message->type->codec.name, "has a value but no type");
    if (url->size > 0)
        json_set(json, "@type", field_json(writer, message, &fields[0]));

    const struct type *type =
        type_at(writer->schema, string_of(json_object_object_get(json, "@type")));
    if (type)
        add_contents(writer, type, *bytes, json);
    else if (bytes->size > 0)
        json_set(json, "@bytes", field_json(writer, message, &fields[1]));
    return json;
}

/* ---- Which is which ---- */

/* `kinds` are those of the fields, since a server could give these names to anything. */
static const struct form {
    const char *names;
    read_fn *read;
    write_fn *write;
    size_t field_count;
    shunt_kind kinds[2];
} forms[] = {
    {" Timestamp ", read_timestamp, timestamp_json, 2, {SHUNT_KIND_INT64, SHUNT_KIND_INT32}},
    {" Duration ", read_duration, duration_json, 2, {SHUNT_KIND_INT64, SHUNT_KIND_INT32}},
    {" FieldMask ", read_mask, mask_json, 1, {SHUNT_KIND_STRING}},
    {" Any ", read_any, any_json, 2, {SHUNT_KIND_STRING, SHUNT_KIND_BYTES}},
    {" Value ", read_value, value_json, 6, {SHUNT_KIND_ENUM, SHUNT_KIND_DOUBLE}},
    {" Struct ListValue DoubleValue FloatValue Int64Value UInt64Value Int32Value UInt32Value "
     "BoolValue StringValue BytesValue ",
     read_only_field,
     only_field_json,
     1,
     {0}},
};

static bool fits(const struct form *form, const struct type *type)
{
    if (type->field_count != form->field_count)
        return false;
    for (size_t i = 0; i < 2 && form->kinds[i]; i++)
        if (type->fields[i].kind != form->kinds[i])
            return false;
    for (size_t i = 0; i < type->field_count && form->read != read_value; i++)
        if (type->fields[i].type && !type->fields[i].is_repeated)
            return false;
    return true;
}

static const struct form *form_of(const struct type *type)
{
    char word[32];

    if (strncmp(type->codec.name, PACKAGE, strlen(PACKAGE)) != 0)
        return NULL;
    snprintf(word, sizeof word, " %.20s ", type->codec.name + strlen(PACKAGE));
    for (const struct form *form = forms; form < forms + sizeof forms / sizeof *forms; form++)
        if (strstr(form->names, word) && fits(form, type))
            return form;
    return NULL;
}

const char *well_known_example(const struct type *type)
{
    static const char *const examples[][2] = {
        {"Timestamp", "\"2026-01-31T10:00:20.021Z\""},
        {"Duration", "\"1.5s\""},
        {"FieldMask", "\"user.displayName,photo\""},
        {"Any", "{\"@type\": \"type.googleapis.com/pkg.Message\", \"field\": 1}"},
        {"Struct", "{\"key\": \"any JSON value\"}"},
        {"Value", "\"any JSON value\""},
        {"ListValue", "[1, \"two\", null]"},
        {"BoolValue", "true"},
        {"StringValue", "\"text\""},
        {"BytesValue", "\"aGk=\""},
    };

    if (!form_of(type))
        return NULL;
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++)
        if (strcmp(type->codec.name + strlen(PACKAGE), examples[i][0]) == 0)
            return examples[i][1];
    return "1"; /* the rest wrap numbers */
}

bool read_well_known(const struct reader *reader, json_object *json, struct message *message,
                     const struct place *place)
{
    const struct form *form = form_of(message->type);

    if (form)
        form->read(reader, json, message, place);
    return form != NULL;
}

bool well_known_json(struct writer *writer, const struct message *message, json_object **json)
{
    const struct form *form = form_of(message->type);

    if (form)
        *json = form->write(writer, message);
    return form != NULL;
}
