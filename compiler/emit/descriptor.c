/*
 * Descriptors as protoc writes them, without source info and custom options. The bare numbers are
 * those of the fields in descriptor.proto, in whose order protoc writes them.
 */
#include "emit/emit.h"

#include <inttypes.h>

enum {
    EDITION_2023 = 1000,
    MAP_ENTRY_OPTION = 7,
};

static void put_varint(struct text *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        text_add_char(out, (int)(value & 0x7f) | 0x80);
    text_add_char(out, (int)value);
}

static void put_number(struct text *out, unsigned field, int64_t value)
{
    put_varint(out, field << 3 | WIRE_VARINT);
    put_varint(out, (uint64_t)value);
}

static void put_bytes(struct text *out, unsigned field, const char *data, size_t size)
{
    put_varint(out, field << 3 | WIRE_SIZED);
    put_varint(out, size);
    text_append(out, data, size);
}

static void put_string(struct text *out, unsigned field, const char *string)
{
    put_bytes(out, field, string, strlen(string));
}

static void put_text(struct text *out, unsigned field, struct text text)
{
    put_bytes(out, field, text.data, text.size);
}

static void put_type_name(struct text *out, unsigned field, const char *full_name)
{
    put_string(out, field, format(".%s", full_name));
}

static void put_features(struct text *out, const struct decl *decl)
{
    static const unsigned fields[] = {
        [DECL_FILE] = 50, [DECL_MESSAGE] = 12, [DECL_FIELD] = 21, [DECL_ENUM] = 7};
    struct text features = {0};

    for (enum feature feature = FEATURE_PRESENCE; feature < FEATURE_END; feature++) {
        if (decl->own_features[feature])
            put_number(&features, feature, decl->own_features[feature]);
    }
    if (features.size)
        put_text(out, fields[decl->kind], features);
}

static void put_options(struct text *out, unsigned field, const struct decl *decl)
{
    struct text options = {0};

    for (const struct builtin_option *option = builtin_options; option->name; option++) {
        const struct value *value =
            option->target == decl->kind ? decl_option(decl, option->name) : NULL;

        if (!value || option->type == TYPE_MESSAGE)
            continue;
        if (option->type == TYPE_STRING)
            put_text(&options, option->number, value->text);
        else
            put_number(&options, option->number,
                       options_position(text_string(&value->text),
                                        option->values ? option->values : "false true"));
    }
    if (decl->kind == DECL_MESSAGE && AS(message, decl)->is_map_entry)
        put_number(&options, MAP_ENTRY_OPTION, true);
    put_features(&options, decl);
    if (options.size || (decl->kind == DECL_METHOD && AS(method, decl)->has_body))
        put_text(out, field, options);
}

static struct text escape(struct text bytes)
{
    static const char special[] = "\n\r\t\"'\\", letters[] = "nrt\"'\\";
    struct text text = {0};

    for (size_t i = 0; i < bytes.size; i++) {
        uint8_t c = (uint8_t)bytes.data[i];
        const char *found = c ? strchr(special, c) : NULL;

        if (found)
            text_printf(&text, "\\%c", letters[found - special]);
        else
            text_printf(&text, c < ' ' || c > '~' ? "\\%03o" : "%c", c);
    }
    return text;
}

static struct text default_text(const struct field *field)
{
    const struct value *value = field->default_value;
    struct text text = {0};

    if (field->type == TYPE_FLOAT || field->type == TYPE_DOUBLE)
        text_add(&text, real_text(value_real(value), field->type == TYPE_FLOAT));
    else if (value->kind == VALUE_INTEGER)
        text_printf(&text, "%s%" PRIu64, value->negative && value->integer ? "-" : "",
                    value->integer);
    else
        text = field->type == TYPE_BYTES ? escape(value->text) : value->text;
    return text;
}

static bool is_proto3_optional(const struct field *field)
{
    return field->label == LABEL_OPTIONAL && field->decl.file->syntax == SYNTAX_PROTO3;
}

/* `oneof_index` is -1 outside a oneof. */
static struct text describe_field(const struct field *field, int64_t oneof_index)
{
    const struct decl *type =
        field->message ? AS(decl, field->message) : AS(decl, field->enumeration);
    enum label label = field->is_map ? LABEL_REPEATED : field->label;
    struct text out = {0};

    put_string(&out, 1, field->decl.name);
    if (field_is_extension(field))
        put_type_name(&out, 2, field_extendee(field));
    put_number(&out, 3, field->number);
    put_number(&out, 4, label ? label : LABEL_OPTIONAL);
    put_number(&out, 5, field->type);
    if (type)
        put_type_name(&out, 6, type->full_name);
    if (field->default_value)
        put_text(&out, 7, default_text(field));
    put_options(&out, 8, &field->decl);
    if (oneof_index >= 0)
        put_number(&out, 9, oneof_index);
    put_string(&out, 10, field->json_name ? field->json_name : camel_case(field->decl.name, false));
    if (is_proto3_optional(field))
        put_number(&out, 17, true);
    return out;
}

/* Writes either the extension ranges or the reserved ones. Only an enum's include their end. */
static void put_ranges(struct text *out, unsigned field, const struct decl *decl, bool extensions)
{
    list_for_each (range, decl->ranges) {
        struct text text = {0};

        if ((range->statement != NULL) != extensions)
            continue;
        put_number(&text, 1, range->first);
        put_number(&text, 2, range->last + (decl->kind != DECL_ENUM));
        if (range->statement)
            put_options(&text, 3, range->statement);
        put_text(out, field, text);
    }
}

static struct text describe_enum(const struct enumeration *enumeration)
{
    struct text out = {0};

    put_string(&out, 1, enumeration->decl.name);
    list_for_each (value, enumeration->values) {
        struct text text = {0};

        put_string(&text, 1, value->decl.name);
        put_number(&text, 2, value->number);
        put_options(&text, 3, &value->decl);
        put_text(&out, 2, text); /* value */
    }
    put_options(&out, 3, &enumeration->decl);
    put_ranges(&out, 4, &enumeration->decl, false);
    list_for_each (name, enumeration->decl.reserved_names)
        put_text(&out, 5, name->text);
    return out;
}

static void put_extensions(struct text *out, unsigned field, const struct decl *scope)
{
    decl_for_each (decl, DECL_FIELD, scope->children) {
        if (field_is_extension(AS(field, decl)))
            put_text(out, field, describe_field(AS(field, decl), -1));
    }
}

static void put_oneof(struct text *out, const char *name)
{
    struct text text = {0};

    put_string(&text, 1, name);
    put_text(out, 8, text); /* oneof_decl */
}

/* Each optional field of proto3 gets a oneof of its own, after the real ones. */
static void put_oneofs(struct text *out, const struct message *message)
{
    list_for_each (oneof, message->oneofs)
        put_oneof(out, oneof->decl.name);
    list_for_each (field, message->fields) {
        if (field->implied_oneof)
            put_oneof(out, field->implied_oneof);
    }
}

static struct text describe_message(const struct message *message)
{
    const struct decl *scope = &message->decl;
    int64_t next_oneof = (int64_t)message->oneofs.count;
    struct text out = {0};

    put_string(&out, 1, scope->name);
    list_for_each (field, message->fields) {
        int64_t index = field->oneof ? (int64_t)field->oneof->index : -1;

        put_text(&out, 2, describe_field(field, is_proto3_optional(field) ? next_oneof++ : index));
    }
    decl_for_each (decl, DECL_MESSAGE, scope->children)
        put_text(&out, 3, describe_message(AS(message, decl)));
    decl_for_each (decl, DECL_ENUM, scope->children)
        put_text(&out, 4, describe_enum(AS(enumeration, decl)));
    put_ranges(&out, 5, scope, true);
    put_extensions(&out, 6, scope);
    put_options(&out, 7, scope);
    put_oneofs(&out, message);
    put_ranges(&out, 9, scope, false);
    list_for_each (name, scope->reserved_names)
        put_text(&out, 10, name->text);
    return out;
}

static struct text describe_service(const struct service *service)
{
    struct text out = {0};

    put_string(&out, 1, service->decl.name);
    list_for_each (method, service->methods) {
        struct text text = {0};

        put_string(&text, 1, method->decl.name);
        put_type_name(&text, 2, method->request.message->decl.full_name);
        put_type_name(&text, 3, method->reply.message->decl.full_name);
        put_options(&text, 4, &method->decl);
        if (method->request.streams)
            put_number(&text, 5, true);
        if (method->reply.streams)
            put_number(&text, 6, true);
        put_text(&out, 2, text); /* method */
    }
    put_options(&out, 3, &service->decl);
    return out;
}

static void put_import_indexes(struct text *out, unsigned field, const struct file *file,
                               enum import_kind kind)
{
    for (size_t i = 0; i < file->imports.count; i++) {
        if (file->imports.items[i]->kind == kind)
            put_number(out, field, (int64_t)i);
    }
}

void emit_descriptor(struct text *out, const struct file *file)
{
    const struct decl *scope = &file->decl;

    put_string(out, 1, scope->name);
    if (file->package.text)
        put_string(out, 2, file->package.text);
    list_for_each (import, file->imports)
        put_string(out, 3, import->name.text);
    decl_for_each (decl, DECL_MESSAGE, scope->children)
        put_text(out, 4, describe_message(AS(message, decl)));
    decl_for_each (decl, DECL_ENUM, scope->children)
        put_text(out, 5, describe_enum(AS(enumeration, decl)));
    decl_for_each (decl, DECL_SERVICE, scope->children)
        put_text(out, 6, describe_service(AS(service, decl)));
    put_extensions(out, 7, scope);
    put_options(out, 8, scope);
    put_import_indexes(out, 10, file, IMPORT_PUBLIC);
    put_import_indexes(out, 11, file, IMPORT_WEAK);
    if (file->syntax != SYNTAX_PROTO2)
        put_string(out, 12, file->syntax == SYNTAX_PROTO3 ? "proto3" : "editions");
    if (file->syntax == SYNTAX_2023)
        put_number(out, 14, EDITION_2023);
}

void emit_descriptor_set(struct text *out, file_list files)
{
    list_for_each (file, files) {
        struct text text = {0};

        emit_descriptor(&text, file);
        put_text(out, 1, text);
    }
}
