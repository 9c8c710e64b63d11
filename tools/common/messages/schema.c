#include "common/messages/schema.h"

#include <ctype.h>
#include <stdlib.h>

#include <shunt/wire.h>

#include "common/cli/fail.h"

enum {
    LABEL_REPEATED = 3,
    PRESENCE_EXPLICIT = 1,
    PRESENCE_IMPLICIT = 2,
    ENUM_OPEN = 1,
    ENUM_CLOSED = 2,
    ENCODING_DELIMITED = 2,
    FIELD_NUMBER_MAX = (1 << 29) - 1
};

static const struct {
    const char *name;
    size_t size;
} kinds[] = {
    [SHUNT_KIND_DOUBLE] = {"double", 8},
    [SHUNT_KIND_FLOAT] = {"float", 4},
    [SHUNT_KIND_INT64] = {"int64", 8},
    [SHUNT_KIND_UINT64] = {"uint64", 8},
    [SHUNT_KIND_INT32] = {"int32", 4},
    [SHUNT_KIND_FIXED64] = {"fixed64", 8},
    [SHUNT_KIND_FIXED32] = {"fixed32", 4},
    [SHUNT_KIND_BOOL] = {"bool", 1},
    [SHUNT_KIND_STRING] = {"string", sizeof(shunt_str)},
    [SHUNT_KIND_BYTES] = {"bytes", sizeof(shunt_bytes)},
    [SHUNT_KIND_UINT32] = {"uint32", 4},
    [SHUNT_KIND_ENUM] = {"enum", 4},
    [SHUNT_KIND_SFIXED32] = {"sfixed32", 4},
    [SHUNT_KIND_SFIXED64] = {"sfixed64", 8},
    [SHUNT_KIND_SINT32] = {"sint32", 4},
    [SHUNT_KIND_SINT64] = {"sint64", 8},
    [SHUNT_KIND_BULK] = {"bytes", sizeof(shunt_bulk)},
};

static _Noreturn void refuse(const char *what, const char *name)
{
    fail(EXIT_FAILURE, "the server's schema cannot be used: %s %s", what,
         printable(shunt_str_of(name)));
}

/* ---- Messages ---- */

static size_t value_size(const struct field *field)
{
    return field->type ? field->type->codec.size : kinds[field->kind].size;
}

struct message *message_new(shunt_arena *arena, const struct type *type)
{
    struct message *message = allocate_in(arena, 1, type->codec.size);

    message->type = type;
    return message;
}

/* The room doubles at each power of two. */
void *message_add(shunt_arena *arena, struct message *message, const struct field *field)
{
    struct values *values = &message->values[field - message->type->fields];
    size_t size = value_size(field);

    if ((values->count & (values->count - 1)) == 0) {
        uint8_t *items = allocate_in(arena, 2 * values->count, size);

        if (values->count > 0)
            memcpy(items, values->items, values->count * size);
        values->items = items;
    }

    void *value = values->items + size * values->count++;
    if (field->type)
        ((struct message *)value)->type = field->type;
    return value;
}

const void *message_value(const struct message *message, const struct field *field, size_t index)
{
    return message_values(message, field)->items + index * value_size(field);
}

const void *message_get(const struct message *message, const struct field *field)
{
    static const shunt_bulk zero;
    size_t count = message_values(message, field)->count;

    return count > 0     ? message_value(message, field, count - 1)
           : field->type ? field->type->codec.defaults
                         : &zero;
}

const struct field *message_rival(const struct message *message, const struct field *field)
{
    for (size_t i = 0; i < message->type->field_count; i++) {
        const struct field *other = &message->type->fields[i];

        if (message->values[i].count > 0 && (other == field || fields_share_oneof(field, other)))
            return other;
    }
    return NULL;
}

static uint8_t *write_message(shunt_encoder *e, const void *message, uint8_t *p, uint8_t *end)
{
    return shunt_put_fields(e, &((const struct message *)message)->type->codec, message, p, end);
}

static uint8_t *read_message(shunt_decoder *d, void *message, uint8_t *p, uint8_t *end)
{
    return shunt_get_fields(d, &((const struct message *)message)->type->codec, message, p, end);
}

/* ---- Looking up ---- */

const struct type *schema_find(const struct schema *schema, const char *name)
{
    const struct type *type = schema->types;

    while (type && strcmp(type->codec.name, name) != 0)
        type = type->next;
    return type;
}

static const struct enumeration *find_enumeration(const struct schema *schema, const char *name)
{
    const struct enumeration *enumeration = schema->enumerations;

    while (enumeration && strcmp(enumeration->name, name) != 0)
        enumeration = enumeration->next;
    return enumeration;
}

const struct field *type_find(const struct type *type, const char *name)
{
    for (size_t i = 0; i < type->field_count; i++)
        if (strcmp(type->fields[i].json_name, name) == 0)
            return &type->fields[i];
    for (size_t i = 0; i < type->field_count; i++)
        if (strcmp(type->fields[i].name, name) == 0)
            return &type->fields[i];
    return NULL;
}

const char *field_type_name(const struct field *field)
{
    return field->type          ? field->type->codec.name
           : field->enumeration ? field->enumeration->name
                                : kinds[field->kind].name;
}

/* ---- Loading ---- */

static void override_features(descriptors_Features *features, const descriptors_Features *own)
{
    if (own && own->has_field_presence)
        features->field_presence = own->field_presence;
    if (own && own->has_enum_type)
        features->enum_type = own->enum_type;
    if (own && own->has_message_encoding)
        features->message_encoding = own->message_encoding;
}

/* Of a field or an enum, whose `own` may be NULL. A message cannot set these. */
static descriptors_Features features_of(const descriptors_File *file,
                                        const descriptors_Features *own)
{
    bool is_proto3 = strcmp(file->syntax.data, "proto3") == 0;
    bool is_edition = strcmp(file->syntax.data, "editions") == 0;
    descriptors_Features features = {
        .field_presence = is_proto3 ? PRESENCE_IMPLICIT : PRESENCE_EXPLICIT,
        .enum_type = is_proto3 || is_edition ? ENUM_OPEN : ENUM_CLOSED,
    };

    override_features(&features, file->options ? file->options->features : NULL);
    override_features(&features, own);
    return features;
}

/* Names are made printable once, here, so that they can go into any message. */
static const char *name_in(const struct schema *schema, const char *scope, shunt_str name)
{
    return format_text(schema->arena, "%s%s%s", scope, *scope ? "." : "", printable(name));
}

static void declare_enumeration(struct schema *schema, const descriptors_File *file,
                                const char *scope, const descriptors_Enum *descriptor)
{
    struct enumeration *enumeration = allocate_in(schema->arena, 1, sizeof *enumeration);
    descriptors_Features features =
        features_of(file, descriptor->options ? descriptor->options->features : NULL);

    *enumeration =
        (struct enumeration){schema->enumerations, name_in(schema, scope, descriptor->name),
                             descriptor, features.enum_type == ENUM_CLOSED};
    schema->enumerations = enumeration;
}

static void declare_type(struct schema *schema, const descriptors_File *file, const char *scope,
                         const descriptors_Message *descriptor)
{
    struct type *type = allocate_in(schema->arena, 1, sizeof *type);

    *type = (struct type){
        .codec = {write_message, read_message,
                  .size = (uint32_t)(sizeof(struct message) +
                                     descriptor->fields.count * sizeof(struct values)),
                  .name = name_in(schema, scope, descriptor->name),
                  .field_count = (uint32_t)descriptor->fields.count,
                  .unknown_offset = offsetof(struct message, unknown)},
        .next = schema->types,
        .descriptor = descriptor,
        .file = file,
        .field_count = descriptor->fields.count,
        .is_map_entry = descriptor->options && descriptor->options->map_entry,
    };
    type->codec.defaults = message_new(schema->arena, type);
    schema->types = type;
    EACH (nested, descriptor->messages)
        declare_type(schema, file, type->codec.name, nested);
    EACH (nested, descriptor->enums)
        declare_enumeration(schema, file, type->codec.name, nested);
}

static bool is_listed(const shunt_str *names, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(names[i].data, name) == 0)
            return true;
    return false;
}

/* protoc leaves it out of the descriptors in generated code, unless it is the field's own. */
static const char *json_name_of(const struct schema *schema, const descriptors_Field *descriptor)
{
    if (descriptor->has_json_name)
        return name_in(schema, "", descriptor->json_name);

    const char *name = name_in(schema, "", descriptor->name);
    char *json = allocate_in(schema->arena, strlen(name) + 1, 1), *end = json;
    for (const char *at = name; *at; at++)
        if (*at != '_')
            *end++ = at > name && at[-1] == '_' ? (char)toupper((unsigned char)*at) : *at;
    return json;
}

/* Without a dot in front, as from grpc-js, it is relative to the innermost scope that has it. */
static const char *resolve(const struct schema *schema, const char *scope, const char *name)
{
    if (*name == '.' || !*name)
        return name + (*name == '.');
    for (const char *end = scope + strlen(scope); end;
         end = memrchr(scope, '.', (size_t)(end - scope))) {
        const char *full = format_text(schema->arena, "%.*s.%s", (int)(end - scope), scope, name);

        if (schema_find(schema, full) || find_enumeration(schema, full))
            return full;
    }
    return name;
}

static struct field make_field(const struct schema *schema, const struct type *type,
                               const descriptors_Field *descriptor,
                               const shunt_admin_DescribeReply *description)
{
    const char *full_name = name_in(schema, type->codec.name, descriptor->name);
    const char *type_name = resolve(schema, type->codec.name, descriptor->type_name.data);
    bool holds_messages =
        descriptor->type == SHUNT_KIND_MESSAGE || descriptor->type == SHUNT_KIND_GROUP;
    descriptors_Features features =
        features_of(type->file, descriptor->options ? descriptor->options->features : NULL);
    struct field field = {
        .descriptor = descriptor,
        .name = name_in(schema, "", descriptor->name),
        .json_name = json_name_of(schema, descriptor),
        .kind = (shunt_kind)descriptor->type,
        .is_repeated = descriptor->label == LABEL_REPEATED,
        .has_presence =
            descriptor->label != LABEL_REPEATED && (holds_messages || descriptor->has_oneof_index ||
                                                    features.field_presence != PRESENCE_IMPLICIT),
        .type = holds_messages ? schema_find(schema, type_name) : NULL,
        .enumeration =
            descriptor->type == SHUNT_KIND_ENUM ? find_enumeration(schema, type_name) : NULL,
    };

    if (descriptor->type < SHUNT_KIND_DOUBLE || descriptor->type > SHUNT_KIND_SINT64 ||
        descriptor->number == 0 || descriptor->number > FIELD_NUMBER_MAX ||
        (holds_messages && !field.type) || (field.kind == SHUNT_KIND_ENUM && !field.enumeration))
        refuse("it gives no type or no number for", full_name);
    if (field.kind == SHUNT_KIND_BYTES &&
        is_listed(description->bulk_fields.items, description->bulk_fields.count, full_name))
        field.kind = SHUNT_KIND_BULK;
    if (holds_messages && features.message_encoding == ENCODING_DELIMITED && !type->is_map_entry &&
        !field.type->is_map_entry)
        field.kind = SHUNT_KIND_GROUP;
    return field;
}

static int compare_numbers(const void *a, const void *b)
{
    return (int)((const struct field *)a)->descriptor->number -
           (int)((const struct field *)b)->descriptor->number;
}

static shunt_field codec_field_of(const struct field *field, size_t index)
{
    bool is_number = !field->type && kinds[field->kind].size <= 8;

    return (shunt_field){
        .name = field->name,
        .message = field->type ? &field->type->codec : NULL,
        .number = field->descriptor->number,
        .offset = (uint32_t)(offsetof(struct message, values) + index * sizeof(struct values)),
        .kind = (uint8_t)field->kind,
        .shape = SHUNT_SHAPE_REPEATED,
        .flags = field->is_repeated && is_number ? SHUNT_FIELD_PACKED : 0,
    };
}

static void define_type(const struct schema *schema, struct type *type,
                        const shunt_admin_DescribeReply *description)
{
    shunt_field *codec_fields = allocate_in(schema->arena, type->field_count, sizeof *codec_fields);

    type->fields = allocate_in(schema->arena, type->field_count, sizeof *type->fields);
    for (size_t i = 0; i < type->field_count; i++)
        type->fields[i] = make_field(schema, type, &type->descriptor->fields.items[i], description);
    qsort(type->fields, type->field_count, sizeof *type->fields, compare_numbers);
    for (size_t i = 0; i < type->field_count; i++) {
        codec_fields[i] = codec_field_of(&type->fields[i], i);
        if (i > 0 && codec_fields[i].number == codec_fields[i - 1].number)
            refuse("two fields have one number in", type->codec.name);
    }
    if (type->is_map_entry && (type->field_count != 2 || type->fields[0].type ||
                               type->fields[0].is_repeated || type->fields[1].is_repeated))
        refuse("there is no key and value in the map entry", type->codec.name);
    type->codec.fields = codec_fields;
    type->codec.flags = description->bulk_fields.count ? SHUNT_TYPE_HAS_BULK : 0;
}

/* Types may hold each other in a circle, so it takes rounds. */
static void find_bulk(const struct schema *schema)
{
    for (bool has_found = true; has_found;) {
        has_found = false;
        for (struct type *type = schema->types; type; type = type->next)
            for (size_t i = 0; i < type->field_count && !type->has_bulk; i++)
                has_found |= type->has_bulk = field_has_bulk(&type->fields[i]);
    }
}

static void declare_file(struct schema *schema, shunt_bytes encoded)
{
    const descriptors_File *file;

    if (descriptors_File_decode(encoded.data, encoded.size, schema->arena, &file) != SHUNT_OK)
        refuse("it does not decode:", shunt_last_error());

    const char *package = name_in(schema, "", file->package);
    EACH (message, file->messages)
        declare_type(schema, file, package, message);
    EACH (enumeration, file->enums)
        declare_enumeration(schema, file, package, enumeration);
}

void schema_load(struct schema *schema, const shunt_admin_DescribeReply *description)
{
    const shunt_admin_Method *method = description->method;

    *schema = (struct schema){.arena = must(shunt_arena_new())};
    if (!method)
        refuse("it names no", "method");
    EACH (file, description->files)
        declare_file(schema, *file);
    for (struct type *type = schema->types; type; type = type->next)
        define_type(schema, type, description);
    find_bulk(schema);
    schema->request = schema_find(schema, method->request_type.data);
    schema->reply = schema_find(schema, method->reply_type.data);
    if (!schema->request || !schema->reply)
        refuse("it lacks the type",
               (schema->request ? method->reply_type : method->request_type).data);
    schema->method = (shunt_method){
        .size = sizeof schema->method,
        .flags = (method->client_streams ? SHUNT_METHOD_CLIENT_STREAMS : 0U) |
                 (method->server_streams ? SHUNT_METHOD_SERVER_STREAMS : 0U),
        .name = name_in(schema, "", method->name),
        .request = &schema->request->codec,
        .reply = &schema->reply->codec,
    };
}
